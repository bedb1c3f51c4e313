import json
import textwrap
import traceback

import pytest
import torch

from tests.fxlens.readers.dumps import read
from viewer.service.sharing.privacy import without_source


def give_up(*_):
    raise ValueError("no secret pass can do this")


@pytest.mark.parametrize("backend", ["inductor", give_up])
def test_a_log_says_that_its_compile_crashed(backend, capsys):
    torch.compiler.reset()
    torch._logging.set_logs(graph_code=True)
    try:
        with torch._inductor.config.patch(post_grad_custom_post_pass=give_up), pytest.raises(RuntimeError) as crash:
            torch.compile(lambda x: x.sin(), backend=backend)(torch.ones(2))
        log = capsys.readouterr().err
    finally:
        with capsys.disabled():  # PyTorch makes its handlers anew, on the standard error stream of the moment.
            torch._logging.set_logs()
    assert read(log).notes == []
    bundle = read(log + "".join(traceback.format_exception(crash.value)))
    assert bundle.notes[0].endswith("A compile failed with ValueError: no secret pass can do this")
    assert without_source(bundle).notes[0].endswith("A compile failed with ValueError.")
    escaped = json.dumps({"fail_reason": "".join(traceback.format_exception(crash.value))})
    assert read(log + escaped).notes[0].endswith("A compile failed with ValueError: no secret pass can do this")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("torch._inductor.exc.InductorError: OutOfResources: shared memory\n", "OutOfResources: shared memory"),
        ("torch._inductor.exc.InductorError: \n", "an exception"),
        ("torch._dynamo.exc.BackendCompilerFailed: backend='own' raised:\nStopIteration: \n", "StopIteration"),
        (
            "[rank1]: torch._dynamo.exc.BackendCompilerFailed: backend='own' raised:\n"
            "[rank0]: RuntimeError: Connection closed by peer\n[rank1]: KeyError: 'val'\n",
            "KeyError: 'val'",
        ),
    ],
)
def test_the_cause_is_not_taken_from_another_line(ending, cause):
    log = f"def forward(self, x):\n    return (x,)\n\n{ending}ChildFailedError: train.py FAILED\n"
    [crash] = [note for note in read(log).notes if note.kind == "crash"]
    assert crash.endswith(f"A compile failed with {cause}")


def test_a_crash_while_dynamo_traces_counts_unless_dynamo_went_on():
    torch.compiler.reset()
    with pytest.raises(RuntimeError) as crash:
        torch.compile(lambda x: x @ x, backend="eager", fullgraph=True)(torch.ones(2, 3))
    log, lines = "def forward(self, x):\n    return (x,)\n\n", traceback.format_exception(crash.value)
    (note,) = read(log + "".join(lines)).notes
    assert (note.kind, note.facts.exception) == ("crash", "TorchRuntimeError")
    warning = "W1229 07:00:00.000000 12 torch/_dynamo/convert_frame.py:1] "
    assert read(log + textwrap.indent("".join(lines), warning)).notes == []
