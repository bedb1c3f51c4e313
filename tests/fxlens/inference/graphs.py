"""Graphs without shapes, and what inference makes of them."""

import torch

from fxlens.inference import with_input_shapes
from fxlens.model import Bundle
from fxlens.model.sizes import dtype_abbreviation
from tests.fxlens.readers.fx.graphs import read


def flag(inputs):
    spelled = (f"{dtype_abbreviation(str(x.dtype))}{list(x.shape)}" if torch.is_tensor(x) else str(x) for x in inputs)
    return ",".join(spelled)


def inferred(graph, text):
    return with_input_shapes(Bundle([graph]), text).graphs[0]


def code(*lines, inputs="x"):
    return read(
        f"def forward(self, {inputs}):\n" + "".join(f"    {line};  _ = None\n" for line in lines) + "    return x"
    )
