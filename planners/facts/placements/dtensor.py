"""Runs one node on stand-ins for DTensors, which hand each ATen op to DTensor's own sharding propagator.

Nothing is computed or sent, so the meshes here have no process group, and a caller's own is never touched.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor._redistribute import _gen_transform_infos
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fxlens.inference import allowed
from fxlens.inference.modules import rebuild
from fxlens.inference.values import live
from fxlens.model import Arg
from fxlens.model.sharding import Placements
from planners.facts.placements.collective_costs import step_between
from planners.facts.placements.questions import MOST_RESULTS, Answer, Move, Operand, Question, Step
from planners.facts.placements.specs import operand_of, spec_of

_CPU_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_NO_RULE = "DTensor has no strategy for it"


@dataclass
class _Run:
    mesh: DeviceMesh
    moves: list[Move] = field(default_factory=list)


class _TooManyOps(BaseException):
    """Ends a search. It is not an `Exception`, which DTensor would swallow before it tries the next candidate."""


class _OpLimit(TorchDispatchMode):
    """Limits how many ops DTensor may try.

    For an op without a strategy DTensor tries every placement on its decomposition, which can take minutes.
    """

    left = 5000

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.left -= 1
        if self.left < 0:
            raise _TooManyOps
        return op(*args, **(kwargs or {}))


class _Probe(torch.Tensor):
    """A tensor that has a `DTensorSpec` and no data. Composite ops decompose on it as they do on a DTensor."""

    spec: Any
    run: _Run
    operand: int | None

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, spec: Any, run: _Run, operand: int | None) -> Any:
        shape, stride, dtype = spec.tensor_meta
        probe = torch.Tensor._make_wrapper_subclass(cls, shape, strides=stride, dtype=dtype, device="cpu")
        probe.spec, probe.run, probe.operand = spec, run, operand
        return probe

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            with unset_fake_temporarily():
                if op is _CPU_ATTENTION:
                    # DTensor has strategies only for the accelerators' kernels, which is where such a graph ran.
                    return _propagate(torch.ops.aten._scaled_dot_product_flash_attention.default, args[:3], {})[:2]
                return _propagate(op, args, kwargs)
        except NotImplementedError:
            if (result := op.decompose(*args, **kwargs)) is NotImplemented:
                raise
            return result


def _propagate(op: Any, args: Any, kwargs: Any) -> Any:
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    run = next(tensor.run for tensor in tensors if isinstance(tensor, _Probe))

    def spec(tensor: torch.Tensor) -> Any:
        if isinstance(tensor, _Probe):
            return tensor.spec
        return spec_of(operand_of(tensor, ("R",) * run.mesh.ndim), run.mesh)

    if run.mesh.ndim > 2 and any("_S" in str(each) for tensor in tensors for each in spec(tensor).placements):
        raise allowed.NotInferred("DTensor takes minutes over a strided shard on more than two mesh dimensions")
    propagator = DTensor._op_dispatcher.sharding_propagator
    info = propagator.op_to_schema_info.get(op)
    info = info or getattr(propagator, "op_to_schema_info_for_single_dim_strategy", {}).get(op)
    schema = OpSchema(op, *tree_map_only(torch.Tensor, spec, (tuple(args), kwargs)), schema_info=info)
    has_strategy = op in propagator.op_strategy_funcs or op in getattr(propagator, "op_single_dim_strategy_funcs", ())
    with nullcontext() if has_strategy else _OpLimit():
        sharding = propagator.propagate_op_sharding_non_cached(schema)
    if sharding.needs_redistribute and sharding.redistribute_schema is not None:
        run.moves += _moves(op, args, sharding.redistribute_schema)
    if op in DTensor._op_dispatcher._custom_op_handlers and any(move.communicates for move in run.moves):
        raise allowed.NotInferred("DTensor runs it by a handler of its own, and not by its strategies")
    return _results(op, args, tensors, sharding.output_spec, run)


def _results(op: Any, args: Any, tensors: list[Any], specs: Any, run: _Run) -> Any:
    if specs is None:
        if op._schema.returns:
            raise allowed.NotInferred("its result depends on the data")
        return None
    only = tensors[0].operand if len(tensors) == 1 else None
    origin = only if op.is_view or op.overloadpacket.__name__ in ("clone", "_unsafe_view", "_to_copy") else None
    if isinstance(specs, tuple | list):
        results = [each and _Probe(each, run, origin) for each in specs]
        return results if len(op._schema.returns) == 1 else tuple(results)
    if op._schema.is_mutable and op._schema.arguments[0].alias_info and isinstance(args[0], _Probe):
        args[0].spec = specs
        return args[0]
    return _Probe(specs, run, origin)


def _moves(op: Any, args: Any, wanted: Any) -> Iterator[Move]:
    tensors = (leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor))
    targets = (leaf for leaf in tree_leaves(wanted.args_schema) if hasattr(leaf, "placements"))
    for tensor, target in zip(tensors, targets, strict=False):
        if isinstance(tensor, _Probe) and tensor.spec.placements != target.placements:
            yield Move(
                tensor.operand,
                _described(tensor),
                tuple(map(str, target.placements)),
                _steps(tensor.spec, target),
                str(op.overloadpacket),
                torch.Tag.pointwise in op.tags,
            )


def _steps(source: Any, target: Any) -> tuple[Step, ...]:
    changes = ((info.mesh_dim, *info.src_dst_placements) for info in _gen_transform_infos(source, target))
    return tuple(step_between(dim, str(old), str(new), source.mesh.size(dim)) for dim, old, new in changes)


def _described(probe: _Probe) -> Operand:
    return operand_of(probe.spec.tensor_meta, tuple(map(str, probe.spec.placements)))


@lru_cache(maxsize=64)
def _mesh(shape: tuple[int, ...]) -> DeviceMesh:
    # DTensor's caches compare meshes by value. These names keep a caller's meshes from being taken for ours.
    names = tuple(f"fxlens_{dim}" for dim in range(len(shape)))
    ranks = torch.arange(torch.Size(shape).numel(), device="cpu").reshape(shape)
    return DeviceMesh("cpu", ranks, mesh_dim_names=names, _init_backend=False, _rank=0)


@lru_cache(maxsize=1)
def _fake_mode() -> FakeTensorMode:
    """Returns a fake mode, so that a mask which an op builds for itself takes no memory."""
    return FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def planned_steps(tensor: Operand, target: Placements, mesh: tuple[int, ...]) -> tuple[Step, ...] | None:
    """Returns the steps in which DTensor would redistribute a tensor, or None if it knows no way."""
    try:
        with _quiet():
            return _steps(spec_of(tensor, _mesh(mesh)), spec_of(tensor._replace(placements=target), _mesh(mesh)))
    except Exception:  # DTensor refuses a pair of placements with errors of many types.
        return None


def run(question: Question) -> Answer:
    try:
        with _quiet():
            return _answer(question)
    except allowed.NotInferred as error:
        return Answer(refusal=str(error), has_rule=False)
    except (NotImplementedError, _TooManyOps):
        return Answer(refusal=_NO_RULE, has_rule=False)
    except Exception as error:  # An operator raises whatever it likes on arguments that it does not take.
        first_line = re.sub(r"\s+", " ", str(error).strip().partition("\n")[0])[:300].rstrip(".")
        return Answer(refusal=f"DTensor raises {type(error).__name__}: {first_line}")


def _answer(question: Question) -> Answer:
    state = _Run(_mesh(question.mesh))
    node, tensors = question.node, {}
    for at, (name, operand) in enumerate(question.operands.items()):
        # A plain tensor counts as replicated. Where that is not allowed, the graph could not have been traced.
        operand = operand._replace(placements=operand.placements or ("R",) * len(question.mesh))
        tensors[name] = probe = _Probe(spec_of(operand, state.mesh, question.fsdp_strides), state, at)
        probe.requires_grad_(question.training and probe.is_floating_point())
    with _fake_mode(), torch.set_grad_enabled(question.training):
        function = _function(question, tensors)
        args = [_argument(arg, tensors) for arg in node.args]
        result = function(*args, **{key: _argument(arg, tensors) for key, arg in node.kwargs.items()})
    many = isinstance(result, tuple | list)
    if many and len(result) > MOST_RESULTS:
        raise allowed.NotInferred(f"it has more than {MOST_RESULTS:,} results")
    results = tuple(_described(each) if isinstance(each, _Probe) else None for each in (result if many else [result]))
    return Answer(results, tuple(state.moves), many, any(move.communicates for move in state.moves))


def _argument(arg: Arg, tensors: dict[str, _Probe]) -> Any:
    return "cpu" if isinstance(arg, str) and arg.startswith(("cuda", "xpu")) else live(arg, tensors, {})


def _function(question: Question, tensors: dict[str, _Probe]) -> Any:
    node = question.node
    if question.module:
        module = rebuild(question.module)
        for name in question.module.tensors:
            module._parameters.pop(name, None)
            module._buffers[name] = tensors[f"{node.target}.{name}"]
        return module
    return allowed.method(node.target) if node.op == "call_method" else allowed.function(node.target)
