"""What ties a node to its place besides the values that it reads."""

import re
from enum import Flag, auto

from fxlens.model import Graph, Node, ValueKind
from fxlens.ops import op_name
from fxlens.ops.declared import op_key
from fxlens.ops.waiting import is_stream_op


class Tie(Flag):
    NONE = 0
    RANDOM = auto()
    """It draws from the random generator, so a new order would hand it other numbers."""
    COLLECTIVE = auto()
    VISIBLE = auto()
    """It prints or asserts."""
    BARRIER = auto()
    """It changes how later nodes run, or waits for earlier ones. Nothing may cross it."""


SEQUENCES = (Tie.RANDOM, Tie.COLLECTIVE, Tie.VISIBLE)
"""The nodes with one of these ties keep their order among themselves."""
UNKNOWN_OP = Tie.RANDOM | Tie.COLLECTIVE | Tie.VISIBLE

_RANDOM = re.compile(
    r"dropout(?!_backward)|^(rand|bernoulli|binomial|multinomial|poisson|rrelu(?!.*backward)|gumbel|fractional_max)"
    r"|^(log_|trunc_|kaiming_|xavier_)?(normal|uniform)(_|_functional)?$|^(cauchy|exponential|geometric)_?$"
    r"|^_(standard_gamma|sample_dirichlet|cudnn_rnn|lstm_mps)$|^(lstm|gru|rnn_relu|rnn_tanh|miopen_rnn)$"
    r"|^inductor_(seeds?|rand_eager_offsets?)$"
)
_ATTENTION = re.compile(r"scaled_dot|attention_forward|attention_backward|_fused_sdp|nested_tensor_softmax")
_RANDOM_MODULE = re.compile(r"Dropout|RReLU|Transformer|Attention|LSTM|GRU|RNN|Fractional")
_COLLECTIVE = re.compile(r"c10d|^_dtensor\.|^symm_mem\.|^torch\.distributed\.|\.(redistribute|full_tensor)$")
_VISIBLE = re.compile(r"^_?(assert(?!_tensor_metadata)|print|check|functional_assert|sink_tokens)|check_errors$")
_BARRIER = re.compile(
    r"^streams\.|^profiler\.|control_deps|synchronize|^torch\.(cuda|xpu|accelerator)\.|_autocast$|grad_enabled$"
    r"|manual_seed|rng_state$|^(backward|record_stream|wait_stream|wait_event|record_event)$"
)
_WAITS_FOR_DEVICE = re.compile(
    r"^(item|tolist|numpy|cpu|cuda|to|_to_copy|copy_?|device_put|_local_scalar_dense|nonzero|masked_select|index"
    r"|index_put_?|repeat_interleave|_?unique\w*)$"
)


def is_asynchronous(graph: Graph) -> bool:
    """Whether a host read or a copy may be what orders the work of two streams."""
    return any(
        node.stream
        or is_stream_op(node.target)
        or node.kwargs.get("non_blocking") is True
        or (op_name(node) in ("copy", "copy_", "device_put", "to") and any(arg is True for arg in node.args))
        for node in graph.nodes
    )


def may_be_random(graph: Graph, node: Node) -> bool:
    if node.op == "call_module" and (record := graph.modules.get(node.target)):
        return bool(_RANDOM_MODULE.search(record.type))
    name = op_key(node.target).rpartition(".")[2]
    return bool(_RANDOM.search(name) or (_ATTENTION.search(name) and _has_dropout(node)))


def fx_ties(graph: Graph, at: int, is_known: bool, asynchronous: bool) -> Tie:
    node = graph.nodes[at]
    if node.op == "call_module" and is_known:
        return Tie.RANDOM if may_be_random(graph, node) else Tie.NONE
    name = op_name(node)
    if _BARRIER.search(node.target) or (asynchronous and _WAITS_FOR_DEVICE.match(name)):
        return Tie.BARRIER
    if not is_known:
        return UNKNOWN_OP if _gives_tensors(graph, at) else Tie.BARRIER
    if _COLLECTIVE.search(node.target) or name == "wait":
        return Tie.COLLECTIVE
    if may_be_random(graph, node):
        return Tie.RANDOM
    return Tie.VISIBLE if _VISIBLE.search(name) else Tie.NONE


def scheduler_ties(node: Node) -> Tie:
    """Returns a scheduler node's side effects.

    Inductor's own edges cover writes in place. Its generated loops take their random seeds as data.
    """
    ties = Tie.NONE
    for part in node.members or [node]:
        types = " ".join(value.buffer.type or "" for value in part.outputs if value.buffer)
        words = part.target.split(".")
        name = words[1] if len(words) > 1 else ""
        if name and _BARRIER.search(part.target):
            ties |= Tie.BARRIER
        elif "Collective" in types or (_COLLECTIVE.search(part.target) and name != "wait_tensor"):
            ties |= Tie.COLLECTIVE
        elif _RANDOM.search(name) or "RandomSeeds" in types or "Bernoulli" in types:
            ties |= Tie.RANDOM
        elif _ATTENTION.search(name) and "for_cpu" not in name and "backward" not in name:
            ties |= Tie.RANDOM  # A scheduler node does not show the dropout rate. The CPU kernel has none.
        elif _VISIBLE.search(name) or "Effectful" in types:
            ties |= Tie.VISIBLE
    return ties


def _has_dropout(node: Node) -> bool:
    return node.kwargs.get("dropout_p", 0) != 0 or any(isinstance(arg, float) and arg > 0 for arg in node.args)


def _gives_tensors(graph: Graph, at: int) -> bool:
    """Whether an unknown call gives tensors that are used. If it does not, it is there for its side effect."""
    users = [graph.nodes[user] for user in graph.index.successors[at]]
    if any(value.kind in (ValueKind.TENSOR, ValueKind.TUPLE) for value in graph.nodes[at].outputs):
        return bool(users)
    return any(user.target == "operator.getitem" for user in users)
