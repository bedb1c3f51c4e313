import traceback

import pytest

from fxlens.model import SourceLine
from fxlens.model.stacks import innermost_user_line, users_line
from fxlens.readers.runs.sites import Frame, site_of

LIBRARIES = [
    "/src/pytorch/torch/cuda/memory.py",
    "/env/lib/python3.12/site-packages/torch/functional.py",
    "<eval_with_key>.7",
    "/usr/lib64/python3.12/contextlib.py",
    "/env/lib/python3.12/site-packages/transformers/trainer.py",
]


@pytest.mark.parametrize("own", ["/home/me/torch/train.py", "<ipython-input-3-5f2a>", r"C:\jobs\train.py", None])
def test_collectives_and_allocations_are_put_on_the_same_line(own):
    files = LIBRARIES + [own] * bool(own)
    assert users_line([SourceLine(file, 1, "step") for file in files]).file == files[-1]
    assert site_of(Frame(file, 1, "step") for file in files).source.file == files[-1].replace("\\", "/")


@pytest.mark.parametrize("own", ["/home/me/torch/model.py", r"C:\jobs\model.py"])
def test_a_traced_node_gets_the_innermost_line_outside_pytorch(own):
    files = ["/jobs/train.py", own, "<eval_with_key>.7", LIBRARIES[1]]
    trace = "".join(traceback.format_list([(file, 3, "forward", "y = f(x)") for file in files]))
    assert innermost_user_line(trace) == SourceLine(own, 3, "forward", "y = f(x)")
