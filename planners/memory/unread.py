"""The results that a kernel allocates although nothing reads them, and that a dump therefore leaves out."""

from collections.abc import Mapping

from fxlens.model import Dim, Node, Seq, Value, ValueKind
from fxlens.ops import argument, op_name
from fxlens.ops.groups import WITH_INDICES

_WITH_ONE_BYTE_EACH = {"native_dropout": "b8", "_low_memory_max_pool_with_offsets": "i8"}
_ALIKE = {"var_mean", "std_mean", "aminmax", "log_sigmoid_forward"}
_WITH_STATISTICS = {"native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit"}
_NOTHING = Value("", ValueKind.OTHER)


def unread_result(node: Node, item: int, siblings: Mapping[int, Value], source: Value | None) -> Value | None:
    """Infers the type of result number `item` from the other results and from the first input, `source`.

    It is of kind OTHER if it takes next to nothing.
    """
    op = op_name(node)
    if op.endswith("_backward") or op in ("_native_batch_norm_legit_no_training", "nll_loss_forward"):
        return _NOTHING  # A gradient that is not asked for is None; the others are empty or one number.
    known = {at: value for at, value in siblings.items() if value.shape is not None}
    other = known.get(1 - item)
    if other and op in _ALIKE:
        return _like(other, other.dtype)
    if other and op in WITH_INDICES:
        return _like(other, "i64" if item == 1 else source.dtype if source else None)
    if other and item == 1 and op in _WITH_ONE_BYTE_EACH:
        return _like(other, _WITH_ONE_BYTE_EACH[op])
    if op in _WITH_STATISTICS and (other := known.get(3 - item)):
        return _like(other, other.dtype)
    if (output := known.get(0)) is None or not output.shape:
        return None
    if "_scaled_dot_product_" in op:
        # The second result has one number for each query; the rest are seeds and offsets.
        return Value("", ValueKind.TENSOR, "f32", output.shape[:-1], device=output.device) if item == 1 else _NOTHING
    if op in _WITH_STATISTICS and (shape := _statistics_shape(node, op, output.shape)) is not None:
        return Value("", ValueKind.TENSOR, output.dtype, shape, device=output.device)
    return None


def _statistics_shape(node: Node, op: str, shape: tuple[Dim, ...]) -> tuple[Dim, ...] | None:
    if op == "native_layer_norm":
        normalised = argument(node, 1, "normalized_shape")
        return shape[: -len(normalised.items)] if isinstance(normalised, Seq) else None
    if op == "native_group_norm":
        groups = argument(node, 6, "group")
        return (shape[0], groups) if isinstance(groups, int) else None
    return (0,) if argument(node, 5, "training") is False else shape[1:2]


def _like(value: Value, dtype: str | None) -> Value:
    return Value("", ValueKind.TENSOR, dtype, value.shape, device=value.device)
