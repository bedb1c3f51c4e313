"""A trace, a log and a capture of one real program tell the same recompiles and graph breaks."""

import json
import os
import subprocess
import sys

import pytest

import fxlens
from viewer.report.json_report import report_json
from viewer.report.outcome import Outcome
from viewer.report.terminal import as_text
from viewer.service.document import Document
from viewer.service.sharing.privacy import without_source

PROGRAM = """\
import json, sys, torch, fxlens
def step(x):
    y = x.sin()
    print(end="")
    return y.cos()
def scale(x, secret_mode):
    return x * len(secret_mode) if secret_mode != "a" else x + 1
compiles = []
def backend(gm, inputs):
    compiles.append(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().f_code.co_name)
    return gm
torch._dynamo.config.recompile_limit = 3
with fxlens.capture("capture.fxl"):
    for size in (4, 5):
        torch.compile(step, backend=backend)(torch.ones(size))
    for mode in ("a", "bb", "ccc", "dddd"):
        torch.compile(scale, backend=backend)(torch.ones(2), mode)
json.dump(compiles, sys.stdout)
"""
LINE_OF_PRINT = 4


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The folder of the program's files, and the function of each compile that its backend saw."""
    folder = tmp_path_factory.mktemp("recompiles")
    (folder / "train.py").write_text(PROGRAM)
    env = os.environ | {"TORCH_TRACE": "trace", "TORCH_LOGS": "recompiles,graph_breaks,graph_code"}
    done = subprocess.run([sys.executable, "train.py"], cwd=folder, env=env, capture_output=True, check=True)
    (folder / "log.txt").write_bytes(done.stderr)
    (folder / "windows.txt").write_bytes(done.stderr.decode().replace("\n", "\r\n").encode("utf-16"))
    return folder, json.loads(done.stdout)


def reported(bundle):
    document = Document.analysed(bundle)
    return report_json(document.bundle, document.analysis), as_text(Outcome.of(document))


@pytest.mark.parametrize("name", ["trace", "log.txt", "windows.txt", "capture.fxl"])
def test_each_source_counts_the_compiles_and_gives_their_reasons(ran, name):
    folder, compiles = ran
    report, text = reported(fxlens.load(folder / name))
    again = {entry["function"]: entry for entry in report["recompiles"]}
    assert {name: entry["compiles"] for name, entry in again.items()} == {one: compiles.count(one) for one in compiles}
    assert [name for name, entry in again.items() if entry["hit_limit"]] == ["scale"]
    assert "expected 4, actual 5" in again["step"]["reasons"][0]["reason"]
    assert [each["reason"] for each in again["scale"]["reasons"]] == [
        f"secret_mode == {mode!r}" for mode in ("a", "bb", "ccc")
    ]
    assert {(each["function"], each["source"]) for each in report["graph_breaks"]} == {
        ("step", f"{folder / 'train.py'}:{LINE_OF_PRINT}")
    }
    assert "scale() was compiled 3 times, and then hit the recompile limit" in text
    assert text.count("step() breaks at") == text.count("builtin operator `print`") == 1


def test_a_log_without_reasons_and_a_share_without_source_keep_the_counts(ran):
    folder, _ = ran
    lines = (folder / "log.txt").read_text().splitlines(keepends=True)
    (folder / "graphs.txt").write_text("".join(line for line in lines if "__graph_code" in line))
    assert "was compiled 3 times: the file does not say why" in reported(fxlens.load(folder / "graphs.txt"))[1]

    _, text = reported(without_source(fxlens.load(folder / "trace")))
    assert "was compiled 3 times, and then hit the recompile limit" in text
    assert "train.py" not in text
    assert "secret_mode" not in text


def test_a_log_of_reasons_alone_says_what_to_add(ran):
    folder, _ = ran
    lines = (folder / "log.txt").read_text().splitlines(keepends=True)
    (folder / "reasons.txt").write_text("".join(line for line in lines if "__recompiles" in line))
    with pytest.raises(fxlens.Unreadable, match="add graph_code to TORCH_LOGS"):
        fxlens.load(folder / "reasons.txt")
