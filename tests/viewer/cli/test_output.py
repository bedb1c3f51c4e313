import io
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.viewer.sharing.graphs import HEALTHY, SELF_LOOP, chain, saved
from viewer.cli import main


@pytest.mark.parametrize("command", ["check", "order", "diff"])
def test_a_name_that_the_terminal_cannot_encode_is_escaped(command, tmp_path, monkeypatch):
    path, printed = saved(tmp_path, replace(chain(), name="größe")), io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed, "ascii"))
    assert main([command, path, path]) == 0
    assert rb"gr\xf6\xdfe" in printed.getvalue()


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "viewer.cli", "diff", HEALTHY, SELF_LOOP]
    with open(writer, "wb") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stderr) == (141, b"")
