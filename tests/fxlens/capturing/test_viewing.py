import os
import re
import signal
import socket
import urllib.request

import pytest
import torch

from fxlens.capturing.viewing import view


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return torch.fx.symbolic_trace(torch.nn.Linear(2, 2))


def test_it_returns_the_url_of_a_running_dashboard(module, tmp_path, monkeypatch, capsys):
    (tmp_path / "viewer.py").write_text("raise SystemExit('the user has a viewer.py too')")
    monkeypatch.chdir(tmp_path)
    url = view(module, browser=False)
    pid = int(re.search(r"process (\d+)", capsys.readouterr().err)[1])
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=120) as response:
            assert response.status == 200
    finally:
        os.kill(pid, signal.SIGTERM)


def test_a_dashboard_that_cannot_start_says_why(module, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(RuntimeError, match=f"did not start.*{port}"):
            view(module, port=port, browser=False)
    assert not list(tmp_path.glob("fxlens-*"))
