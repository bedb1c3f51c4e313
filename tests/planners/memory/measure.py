"""Prints the measured peaks that compiled_cases.py and test_compiled.py hold as constants.

    python -m tests.planners.memory.measure

It runs generated code with its C++ kernels switched off, since they allocate no tensors. A peak is the most storage
that the variables of `call` hold between two lines, less that of the parameters and the caller's arguments.
"""

import sys
from unittest import mock

import torch
from torch import nn
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code

from benchmarks.zoo_captures import storage_sizes
from tests.planners.memory.compiled_cases import MEASURED, output_code


class Attention(nn.Module):
    """The model of the case `dynamic_shapes`."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(64, 64) for _ in range(3))
        self.feed = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))

    def forward(self, x):
        weights = (self.query(x) @ self.key(x).t()).softmax(-1)
        return self.feed(x + weights @ self.value(x))


def loaded(code):
    names = {"__name__": "generated"}
    exec(compile(code, "<generated>", "exec"), names)
    return names


def run(generated, arguments, resident):
    """Returns the peak and the results. The generated code empties `arguments`."""
    skipped, totals = storage_sizes(resident), [0]

    def on_line(frame, *_):
        totals.append(sum(size for at, size in storage_sizes(frame.f_locals.values()).items() if at not in skipped))
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename == "<generated>" else None)
    try:
        results = generated["call"](arguments)
    finally:
        sys.settrace(None)
    return max(totals), list(results)


def inference_peak(code, tokens=None):
    """With `tokens`, the code of `Attention` runs on that many in place of those that it was compiled for."""
    generated = loaded(code)
    inputs = generated["get_args"]()
    if tokens:
        inputs[2:4] = tokens, torch.randn(tokens, 64)
    return run(generated, list(inputs), inputs)[0]


def training_peaks(case):
    """Backward gets the tensors that forward saved, because some of them share a storage."""
    forward, backward = (loaded(output_code(f"{case}/{phase}")) for phase in ("forward", "backward"))
    inputs = forward["get_args"]()
    forward_peak, saved = run(forward, list(inputs), inputs)
    saved.append(torch.ones_like(saved.pop(0)))  # The loss gives way to its gradient.
    return forward_peak, run(backward, saved, inputs)[0]


def attention_code(tokens):
    x = torch.randn(tokens, 64)
    torch._dynamo.mark_dynamic(x, 0)
    with torch.no_grad():
        _, (code,) = run_and_get_code(torch.compile(Attention()), x)
    return code


def main():
    for case, index in MEASURED:
        peak = training_peaks(case)[index] if (case, 1) in MEASURED else inference_peak(output_code(case))
        print(f"{case}, graph {index}: {peak:_}", flush=True)
    print(f"dynamic_shapes, compiled for 96 and run at 320: {inference_peak(output_code('dynamic_shapes'), 320):_}")
    print(f"dynamic_shapes, compiled for 320: {inference_peak(attention_code(320)):_}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with mock.patch.object(AsyncCompile, "cpp_pybinding", lambda *_: lambda *_: None):
        main()
