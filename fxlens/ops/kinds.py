"""The table of ops that communicate, wait, synchronise or draw random numbers."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from fxlens.ops.table import distributed_parameters

CONTROL_DEPS = "higher_order.control_deps"
"""Wraps an op in order to give it dependencies that its arguments do not show."""
DYNAMO_WAIT = "torch.distributed._functional_collectives.wait_tensor"
"""What Dynamo makes of `.wait()`."""
DEVICE_SYNCS = {f"torch.{backend}.synchronize" for backend in ("cuda", "xpu", "accelerator")}
DTENSOR_CALLS = {
    # Older versions of Dynamo wrap these calls in closures, which hide the placements asked for.
    **dict.fromkeys(["redistribute", "prim_redistribute", "redistribute_fn_with_prim_types"], "redistribute"),
    **dict.fromkeys(["from_local", "prim_from_local", "fn_with_prim_types"], "from_local"),
    **dict.fromkeys(["to_local", "prim_to_local", "to_local_fn_with_prim_types"], "to_local"),
    "full_tensor": "full_tensor",
}
"""Maps the last part of a target to the DTensor method that it stands for."""


class Kind(Enum):
    COLLECTIVE = auto()
    """Every member of a process group must issue it, in the same order."""
    POINT_TO_POINT = auto()
    TRANSFER = auto()
    """It offloads a tensor to the host, or reloads it, on a stream of its own."""
    WAIT = auto()
    LAZY_WAIT = auto()
    """It wraps a result in an AsyncCollectiveTensor, which waits when it is first used."""
    SYNC = auto()
    """It orders streams, events or the host."""
    OTHER = auto()


class OpKind(Struct, frozen=True):
    """The fields after `kind` describe collectives, point-to-point ops and transfers."""

    kind: Kind
    collective: str | None = None
    """`all-reduce`, `all-gather`, `reduce-scatter`, `all-to-all`, `broadcast`, `reduce`, `gather`, ..."""
    awaited_by: Literal["wait_tensor", "work"] | None = None
    """What completes it: `wait_tensor` on its result, or the Work that it returns. None if it needs no wait."""
    parameters: tuple[str, ...] = ()
    """The names of the parameters in its schema."""
    payload: int | None = None
    """The position of the tensors that every rank hands in, or that every rank receives from a scatter."""
    is_uneven: bool = False
    """Whether the payload's size may differ between ranks in a way that no argument states."""


def _each(value: Kind | str, names: str) -> dict[str, Kind | str]:
    return dict.fromkeys(names.split(), value)


_FUNCTIONAL = {
    **_each("all-reduce", "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_"),
    **_each("all-gather", "all_gather_into_tensor all_gather_into_tensor_coalesced all_gather_into_tensor_out"),
    **_each("reduce-scatter", "reduce_scatter_tensor reduce_scatter_tensor_coalesced reduce_scatter_tensor_out"),
    **_each("all-to-all", "all_to_all_single"),
    **_each("broadcast", "broadcast broadcast_"),
    **_each(Kind.POINT_TO_POINT, "isend irecv batch_p2p_ops"),
    **_each(Kind.WAIT, "wait_tensor"),
    **_each(Kind.LAZY_WAIT, "_wrap_tensor_autograd"),
}
_EAGER = {
    **_each("all-reduce", "allreduce_ allreduce_coalesced_"),
    **_each("all-gather", "allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_"),
    **_each("reduce-scatter", "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_"),
    **_each("all-to-all", "alltoall_ alltoall_base_"),
    **{f"{name}_": name for name in ("broadcast", "reduce", "gather", "scatter")},
    **_each("gather", "gather_into_tensor_"),
    **_each("barrier", "barrier monitored_barrier_"),
    **_each(Kind.OTHER, "check_for_nan"),
    **_each(Kind.POINT_TO_POINT, "send recv_ recv_any_source_"),
}
_SYMMETRIC_MEMORY = {
    **_each("all-reduce", "multimem_all_reduce_ multimem_one_shot_all_reduce multimem_one_shot_all_reduce_out"),
    **_each("all-reduce", "one_shot_all_reduce one_shot_all_reduce_out two_shot_all_reduce_ two_shot_all_reduce_out"),
    **_each("all-reduce", "one_shot_all_reduce_copy one_shot_all_reduce_copy_out"),
    **_each("all-gather", "fused_all_gather_matmul fused_all_gather_scaled_matmul"),
    **_each("all-gather", "multimem_all_gather_out _low_contention_all_gather"),
    **_each("all-gather", "_low_contention_all_gather_ce_multicast _low_contention_all_gather_ce_multicast_out"),
    **_each("reduce-scatter", "fused_matmul_reduce_scatter fused_scaled_matmul_reduce_scatter reduce_scatter_out"),
    **_each("reduce-scatter", "nccl_reduce_scatter_offset _low_contention_reduce_scatter"),
    **_each("all-to-all", "all_to_all_vdev all_to_all_vdev_2d all_to_all_vdev_2d_offset nvshmem_all_to_all"),
    **_each("all-to-all", "nccl_all_to_all_nd"),
    **_each("broadcast", "nvshmem_broadcast"),
    **_each("reduce", "multimem_one_shot_reduce_out tile_reduce multi_root_tile_reduce"),
    **_each("barrier", "_barrier"),
    **_each(Kind.POINT_TO_POINT, "nccl_get nccl_put nccl_put_signal nccl_put_with_signal nccl_wait_signal"),
    **_each(Kind.POINT_TO_POINT, "nvshmem_get nvshmem_put nvshmem_put_with_signal"),
    **_each(Kind.POINT_TO_POINT, "nccl_get_out nvshmem_get_out memcpy_to_multicast_"),
    **_each(Kind.POINT_TO_POINT, "nccl_wait_for_signal nvshmem_wait_for_signal"),
    **_each(Kind.OTHER, "_async_input_mm _rendezvous get_remote_tensors memset32_ stream_write_value32_"),
}
# By name, since the target of a user's own `self.streams[0]` starts with "streams." too.
_STREAMS = {
    **_each(Kind.SYNC, "fork join record_event record_stream wait_event wait_stream sync_dealloc"),
    **_each(Kind.SYNC, "synchronize_device synchronize_event synchronize_stream"),
}
_FUNCTIONAL_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional")
_TABLE = {
    **dict.fromkeys(_FUNCTIONAL_NAMESPACES, _FUNCTIONAL),
    "c10d": _EAGER,
    "_dtensor": _each("all-to-all", "shard_dim_alltoall") | _each(Kind.OTHER, "mesh_get_process_group"),
    "ao": _each(Kind.TRANSFER, "offload reload") | _each(Kind.WAIT, "wait_tensor"),
    "symm_mem": _SYMMETRIC_MEMORY,
    "streams": _STREAMS,
}
"""Every op of these namespaces, by namespace and name. A string in place of a `Kind` names a collective."""
_UNEVEN = {"allgather_", "alltoall_", "multi_root_tile_reduce"}
_OTHER = OpKind(Kind.OTHER)

# These also match the functions of torch.nn.functional and torch.nn.init, which have no schema.
_RANDOM = re.compile(
    r"dropout(?!_backward)|^(rand|bernoulli|binomial|multinomial|poisson|rrelu(?!.*backward)|gumbel|fractional_max)"
    r"|^(log_|trunc_|kaiming_|xavier_)?(normal|uniform)(_|_functional)?$|^(cauchy|exponential|geometric)_?$"
    r"|^_(standard_gamma|sample_dirichlet|cudnn_rnn|lstm_mps)$|^(lstm|gru|rnn_relu|rnn_tanh|miopen_rnn)$"
    r"|^inductor_(seeds?|rand_eager_offsets?)$"
)
_ATTENTION = re.compile(r"scaled_dot|attention_forward|attention_backward|_fused_sdp|nested_tensor_softmax")
_RANDOM_MODULE = re.compile(r"Dropout|RReLU|Transformer|Attention|LSTM|GRU|RNN|Fractional")
_VISIBLE = re.compile(r"^_?(assert(?!_tensor_metadata)|print|check|functional_assert|sink_tokens)|check_errors$")
_DEVICE_MODULES = ("torch.cuda.", "torch.xpu.", "torch.accelerator.")
# The methods of streams and events have no schema, so they are known by name alone.
_FENCE = re.compile(
    r"^profiler\.|control_deps|synchronize|_autocast$|grad_enabled$|manual_seed|rng_state$"
    r"|^(backward|record_stream|wait_stream|wait_event|record_event)$"
)


@lru_cache(maxsize=8192)
def kind_of(target: str) -> OpKind:
    """Looks up a node's target, which is `str(op)` for an operator, with or without its overload.

    >>> kind_of("c10d.allreduce_").collective, kind_of("_c10d_functional.wait_tensor.default").kind.name
    ('all-reduce', 'WAIT')
    """
    if target in DEVICE_SYNCS:
        return OpKind(Kind.SYNC)
    if target == DYNAMO_WAIT:
        return OpKind(Kind.WAIT)
    namespace, _, rest = target.partition(".")
    name = rest.partition(".")[0]
    if (entry := _TABLE.get(namespace, {}).get(name)) is None:
        return _OTHER
    if isinstance(entry, Kind) and entry not in (Kind.POINT_TO_POINT, Kind.TRANSFER):
        return OpKind(entry)
    schemas = distributed_parameters()
    parameters = schemas.get(f"{namespace}.{name}") or schemas.get(f"_c10d_functional.{name}", ())
    returns_work = namespace == "c10d" and name != "monitored_barrier_"
    returns_early = namespace in (*_FUNCTIONAL_NAMESPACES, "ao") or name.startswith("_low_contention")
    return OpKind(
        Kind.COLLECTIVE if isinstance(entry, str) else entry,
        entry if isinstance(entry, str) else None,
        "wait_tensor" if returns_early else "work" if returns_work else None,
        parameters,
        _payload(entry, parameters),
        name in _UNEVEN,
    )


def _payload(entry: Kind | str, parameters: tuple[str, ...]) -> int | None:
    if entry == "barrier":
        return None
    if "op_list" in parameters:
        return parameters.index("tensors")
    # Eager ops take their outputs first. Only the root of a scatter has inputs.
    takes_input_second = parameters[0].startswith(("output", "symm_buffer", "symm_mem_out")) and entry != "scatter"
    return int(takes_input_second)


def is_unlisted(target: str) -> bool:
    """Whether the op is in a namespace of ops that communicate or synchronise, but is newer than our table."""
    namespace, _, rest = target.partition(".")
    return namespace in _TABLE and bool(rest) and rest.partition(".")[0] not in _TABLE[namespace]


def is_distributed(target: str) -> bool:
    """Whether the op is a collective, a point-to-point op, a transfer, or a wait for one of them."""
    return kind_of(target).kind not in (Kind.OTHER, Kind.SYNC)


def is_eager_distributed(target: str) -> bool:
    """Whether the op is what a call such as `dist.all_reduce` issues. A functional op issues one inside it."""
    return target.startswith("c10d.") and is_distributed(target)


def is_functional_distributed(target: str) -> bool:
    """Whether the op is one of the functional collectives, which DTensor issues, or a wait for one."""
    return target.partition(".")[0] in _FUNCTIONAL_NAMESPACES


def may_communicate(target: str) -> bool:
    """Whether the op is distributed, or is a Python call that may issue such ops, as `redistribute` does."""
    redistributes = DTENSOR_CALLS.get(target.rpartition(".")[2]) in ("redistribute", "full_tensor")
    return redistributes or is_distributed(target) or "_functional_collectives." in target


def needs_wait(target: str) -> bool:
    """Whether the op's result is not ready until it has passed through `wait_tensor`."""
    return kind_of(target).awaited_by == "wait_tensor"


def is_wait(target: str) -> bool:
    return kind_of(target).kind in (Kind.WAIT, Kind.LAZY_WAIT)


def is_explicit_wait(target: str) -> bool:
    """Whether the op is `wait_tensor`, or the `wait` method of a Work or an AsyncCollectiveTensor."""
    return kind_of(target).kind is Kind.WAIT or target.rpartition(".")[2] == "wait"


def is_sync(target: str) -> bool:
    return kind_of(target).kind is Kind.SYNC


def is_stream_op(target: str) -> bool:
    return is_sync(target) and target not in DEVICE_SYNCS


def controls_device(target: str) -> bool:
    """Whether the call makes, chooses or orders devices, streams or events. It gives no tensor."""
    return is_sync(target) or target.startswith((*_DEVICE_MODULES, "torch._dynamo.graph_bytecode_inputs."))


def is_fence(target: str) -> bool:
    """Whether the op changes how later ones run, or waits for earlier ones, so that nothing may move across it."""
    return is_sync(target) or target.startswith(_DEVICE_MODULES) or _FENCE.search(target) is not None


def prints_or_asserts(name: str) -> bool:
    return _VISIBLE.search(name) is not None


def starts_or_awaits_work(target: str) -> bool:
    """Whether the op shows that work runs beside the current stream."""
    return is_sync(target) or needs_wait(target) or is_wait(target)


def is_random(name: str) -> bool:
    """Whether the op with this bare name, such as `rand_like`, may draw from the random generator."""
    return _RANDOM.search(name) is not None


def is_attention(name: str) -> bool:
    """Whether the op with this bare name is an attention kernel, which is random only if it has a dropout rate."""
    return _ATTENTION.search(name) is not None


def is_random_module(class_name: str) -> bool:
    return _RANDOM_MODULE.search(class_name) is not None


def is_collective_kernel(class_name: str) -> bool:
    """Whether this class of Inductor's IR is a collective. Some dumps give the class, but not the op."""
    return "Collective" in class_name


def is_random_kernel(class_name: str) -> bool:
    """Whether this class of Inductor's IR draws from the random generator."""
    return "RandomSeeds" in class_name or "Bernoulli" in class_name
