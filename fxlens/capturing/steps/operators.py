"""What the tracker needs to know about an operator: whether it writes, communicates or may sync."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from fxlens.capturing.arguments import target_name
from fxlens.capturing.steps.flops import flop_counter
from fxlens.capturing.steps.ledger import tensors_in
from fxlens.capturing.steps.scratch import KERNELS
from fxlens.ops import op_key
from fxlens.ops.groups import FETCH
from fxlens.ops.kinds import Kind, kind_of
from fxlens.ops.table import UNMARKED_WRITES

_KEYS = torch._C.DispatchKey
_QUESTIONS = ("prim.", "profiler.", "aten.sym_", "aten.is_contiguous", "aten.is_pinned", "aten._has_compatible")


class OpFacts:
    """What is worked out once about an operator."""

    def __init__(self, op: Any) -> None:
        self.op = op
        self.target = target_name(op)
        self.is_operator = isinstance(op, torch._ops.OpOverload)
        self.stem = self.target.split(".")[1] if "." in self.target else self.target
        self.is_question = self.target.startswith(_QUESTIONS)
        self.is_detach = self.target == "aten.detach.default"
        self.is_new = self.target == "aten.lift_fresh.default"
        self.kind = kind_of(self.target)
        self.communicates = self.kind.kind in (Kind.COLLECTIVE, Kind.POINT_TO_POINT)
        self.may_sync = self.stem in FETCH or self.stem in ("copy_", "_to_copy")
        self.flops = flop_counter(op)
        self.takes_scratch = self.target in KERNELS
        parameters = op._schema.arguments if self.is_operator else []
        self.writes = [
            (at, one.name) for at, one in enumerate(parameters) if one.alias_info and one.alias_info.is_write
        ]
        if op_key(self.target) in UNMARKED_WRITES:
            self.writes = [(0, parameters[0].name)]
        elif self.stem == "record_stream":  # Its schema says that it writes, only so that it is never removed.
            self.writes = []
        self.is_composite = self.is_operator and not self.is_question and is_composite(op.name())


def leaves_or_enters_host(facts: OpFacts, args: Any, result: Any) -> bool:
    places = {tensor.is_cpu for tensor in tensors_in((args, result))}
    return False in places and (True in places or facts.stem in FETCH)


def runs_ops_itself(kind: Any) -> bool:
    return kind is not FakeTensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_composite(name: str) -> bool:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    own = (_KEYS.CPU, _KEYS.CUDA, _KEYS.CompositeExplicitAutograd, _KEYS.CompositeExplicitAutogradNonFunctional)
    return (
        name.startswith("aten::")
        and has(name, _KEYS.CompositeImplicitAutograd)
        and not any(has(name, key) for key in own)
    )
