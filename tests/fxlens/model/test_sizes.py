import pytest
import sympy
import torch
from torch._inductor.codegen.common import PythonPrinter
from torch.utils._dtype_abbrs import dtype_abbrs
from torch.utils._sympy.functions import CeilDiv, CeilToInt, FloorDiv, IntTrueDiv, Max, Min, ModularIndexing, PythonMod

from fxlens.model.sizes import ITEM_BYTES, TORCH_DTYPES, evaluate, parse_size, symbols

a, b = sympy.symbols("s0 u1", integer=True, positive=True)


def test_dtypes_are_torchs():
    assert {short: getattr(torch, name) for short, name in TORCH_DTYPES.items()} == {
        short: dtype for dtype, short in dtype_abbrs.items()
    }
    assert {short: dtype.itemsize for dtype, short in dtype_abbrs.items()} == ITEM_BYTES


@pytest.mark.parametrize(
    "size",
    [
        a**2 * b - 3,
        FloorDiv(a - 1, 2) + 1,
        CeilDiv(a, b),
        Max(1, a - b) * Min(a, 64),
        PythonMod(a, b),
        ModularIndexing(a, 3, b),
        CeilToInt(IntTrueDiv(a, 8)),
    ],
)
def test_sizes_come_out_as_sympy_has_them(size):
    assert evaluate(str(size), {"s0": 101, "u1": 7}) == int(size.subs({a: 101, b: 7}))


@pytest.mark.parametrize("text", ["s9", "open('x')", "9**9**9", "(2**60)**60", "1//0", "'a' * 9", "(" * 300, "s0.real"])
def test_what_is_no_arithmetic_is_unknown(text):
    assert evaluate(text, {"s0": 3}) is None


def test_the_module_of_a_function_in_generated_code_is_no_symbol():
    size = PythonPrinter().doprint(CeilToInt(IntTrueDiv(a, 8)))
    assert "math." in size
    assert symbols(size) == {"s0"}


def test_a_typed_size_is_binary_unless_its_unit_is_decimal():
    sizes = [parse_size(text, "") for text in ("20GiB", "20 GB", "20g", "1.5KiB", "7", "7B")]
    assert sizes == [20 << 30, 20 * 10**9, 20 << 30, 1536, 7, 7]
