"""The part of `torch.export`'s JSON schema that describes a graph. A union is a struct with one field set."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Float = float | str
"""Infinity and NaN are written as strings."""

DTYPES = {
    **dict(enumerate(("u8", "i8", "i16", "i32", "i64", "f16", "f32", "f64", "c32", "c64", "c128", "b8", "bf16"), 1)),
    **dict(enumerate(("u16", "f8e4m3fn", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "f8e8m0fnu", "u32", "u64"), 28)),
}
LAYOUTS = dict(
    enumerate(("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "_mkldnn", "strided"), 1)
)
MEMORY_FORMATS = dict(enumerate(("contiguous_format", "channels_last", "channels_last_3d", "preserve_format"), 1))
KEYWORD = 2


class Device(Struct, frozen=True, gc=False):
    type: str
    index: Integer | None = None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


class Scalar(Struct, gc=False):
    """A number, the name of the node that computes it, or its expression."""

    as_int: Integer | None = None
    as_float: Float | None = None
    as_bool: bool | None = None
    as_name: str | None = None
    as_expr: Expression | None = None


class Expression(Struct, gc=False):
    expr_str: str
    hint: Scalar | None = None


class TensorMeta(Struct, gc=False):
    dtype: int
    sizes: tuple[Scalar, ...]
    strides: tuple[Scalar, ...] = ()
    device: Device | None = None


class Named(Struct, gc=False):
    name: str


class Subgraph(Struct, gc=False):
    name: str
    graph: Graph


class Argument(Struct, gc=False):
    as_tensor: Named | None = None
    as_custom_obj: Named | None = None
    as_graph: Subgraph | None = None
    as_int: Integer | None = None
    as_ints: list[Integer] | None = None
    as_bool: bool | None = None
    as_float: Float | None = None
    as_string: str | None = None
    as_sym_int: Scalar | None = None
    as_sym_ints: list[Scalar] | None = None
    as_tensors: list[Named] | None = None
    as_optional_tensor: Argument | None = None
    as_optional_tensors: list[Argument] | None = None
    as_nested_tensors: list[list[Named]] | None = None
    as_scalar_type: int | None = None
    as_memory_format: int | None = None
    as_layout: int | None = None
    as_device: Device | None = None
    as_operator: str | None = None
    as_floats: list[Float] | None = None
    as_bools: list[bool] | None = None
    as_strings: list[str] | None = None
    as_sym_bool: Scalar | None = None
    as_sym_bools: list[Scalar] | None = None
    as_sym_float: Scalar | None = None
    as_sym_floats: list[Scalar] | None = None
    as_int_lists: list[list[Integer]] | None = None
    as_float_lists: list[list[Float]] | None = None
    as_complex: dict[str, Float] | None = None
    as_string_to_argument: dict[str, Argument] | None = None


class NamedArgument(Struct, gc=False):
    name: str
    arg: Argument
    kind: int | None = None


class Metadata(Struct, gc=False):
    stack_trace: str = ""
    nn_module_stack: str = ""
    custom: str = ""


class Node(Struct, gc=False):
    target: str
    inputs: list[NamedArgument]
    outputs: list[Argument]
    metadata: Metadata
    is_hop_single_tensor_return: bool | None = None
    name: str | None = None


class Graph(Struct, gc=False):
    inputs: list[Argument]
    outputs: list[Argument]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, Scalar] = {}
    sym_bool_values: dict[str, Scalar] = {}
    sym_float_values: dict[str, Scalar] = {}
    is_single_tensor_return: bool = False


class InputFacts(Struct, gc=False):
    name: str | None = None
    parameter_name: str | None = None
    buffer_name: str | None = None
    tensor_constant_name: str | None = None


class Signature(Struct, gc=False):
    input_specs: list[dict[str, InputFacts]] = []


class GraphModule(Struct, gc=False):
    graph: Graph
    signature: Signature


class Program(Struct, gc=False):
    graph_module: GraphModule
