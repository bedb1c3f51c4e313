"""The dispatch mode that turns each op into a node, and each storage into an allocation."""

import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode

from fxlens.capturing.arguments import inert
from fxlens.capturing.environment import declare_op
from fxlens.capturing.steps.communication import Groups, script_object
from fxlens.capturing.steps.events import (
    Communicated,
    Event,
    Finished,
    RequestFailed,
    ScratchTaken,
    Started,
    Summed,
    Use,
)
from fxlens.capturing.steps.intercepting import never_compiled
from fxlens.capturing.steps.ledger import Ledger, tensors_in
from fxlens.capturing.steps.operators import OpFacts, leaves_or_enters_host, runs_ops_itself
from fxlens.capturing.steps.scratch import Scratch
from fxlens.capturing.steps.stack import Stack
from fxlens.capturing.values import Symbols
from fxlens.model import Arg, Edge, EdgeKind, Name, Node, Ref, Seq, Value, ValueKind
from fxlens.model.graph import Declarations
from fxlens.model.runs import RESIZE_STORAGE, CompiledCall
from fxlens.ops.kinds import is_stream_op

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_TRACER = torch._C._parse_dispatch_key("Tracer")
_AS_THEY_ARE = {int, bool, str, type(None)}
_HOST_REFUSAL = re.compile(r"DefaultCPUAllocator: .* you tried to allocate (\d+) bytes")
_ACCUMULATES = (1 << 64) - 1
"""The sequence number of every AccumulateGrad."""
_NONE: Any = []
"""Shared by all nodes, where a list of their own would cost memory and the collector's time."""
_NO_KEYWORDS: Any = {}


@dataclass
class OpenCall:
    """A compiled call that is running. The ops inside it are no nodes."""

    name: str
    flops: int = 0
    syncs: bool = False


class _Thread(threading.local):
    call: OpenCall | None = None
    sequence = -1
    has_run_ops = False
    adds_subclass = False
    subclass_sequence: int | None = None
    """The autograd node of an op on a DTensor, whose handler may make others before it runs an op."""


class Watcher:
    """Is told of each node, to add what only a device knows. This one knows the host alone."""

    def __init__(self, tracker: "Tracker") -> None:
        self._tracker = tracker

    def before(self, started: Started) -> None:
        pass

    def after(self) -> None:
        pass

    def failed(self, error: BaseException) -> None:
        # The CPU's allocator raises a plain RuntimeError, and gives the size only in its message.
        if isinstance(error, RuntimeError) and (refused := _HOST_REFUSAL.search(str(error))):
            self._tracker.add(RequestFailed("cpu", int(refused[1])))


class Listener(Protocol):
    def node_starts(self) -> None: ...

    def new_op(self) -> None: ...

    def cut_off(self, fault: Exception | None) -> None:
        """Is given a fault of the tracker's own, or None once there are as many nodes as the limit allows."""


class Tracker(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, events: list[Event], limit: int, listener: Listener, is_fake: bool) -> None:
        super().__init__()
        self.is_active = True
        self.add = events.append
        self.ledger = Ledger(events)
        self.stack = Stack(events, self.ledger)
        self.groups = Groups()
        self.declarations = Declarations()
        self.thread = _Thread()
        self.watcher = Watcher(self)
        self.is_stepping = False
        self.follow_steps: Callable[[bool], None] = lambda in_backward: None
        self._listener = listener
        self._room = limit
        self._scratch = None if is_fake else Scratch()
        self._ops: dict[int, OpFacts] = {}
        self._numbers: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
        self._symbols = Symbols()
        self._constants: dict[Any, Arg] = {}
        self._forward: dict[int, str] = {}
        """By autograd's sequence number: the node that made that autograd node."""
        self._recomputed: dict[int, tuple[int, str]] = {}
        """The same with the backward pass, for a reentrant checkpoint. A device's thread counts from 0 again."""
        self._latest_forward: str | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise Dynamo would not compile while the mode is on.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `never_compiled` does the same at no cost.

    @never_compiled
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        if torch._C._is_tracing():
            # torch.jit.trace leaves such an op, as a convolution, to the op inside it. Under a mode it would miss
            # that one, and take the result for a constant. Its sizes are tensors here, so it is not recorded.
            with torch._C._SetExcludeDispatchKeyGuard(_TRACER, False):
                return op(*args, **kwargs)
        if not self.is_active or torch._C._get_dispatch_mode(_FAKE) is not None:
            return op(*args, **kwargs)
        facts = self._ops.get(id(op)) or self._learn(op)
        if facts.is_question:
            return op(*args, **kwargs)
        if types and facts.is_operator and any(map(runs_ops_itself, types)):
            self.thread.adds_subclass = facts.target == "aten.add.Tensor"
            if self.thread.subclass_sequence is None:
                self.thread.subclass_sequence = torch.autograd._get_sequence_nr() - 1
            return NotImplemented  # A DTensor then runs the op, and those on its local tensors come back here.
        if facts.is_composite:  # Only in inference mode does it arrive whole, hiding what it allocates.
            torch._C._push_on_torch_dispatch_stack(self)
            try:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            finally:
                torch._C._pop_torch_dispatch_stack(None)
        call, started = self.thread.call, None
        if call is None and not facts.is_detach:
            started = self.guarded(self._start_op, facts, args, kwargs)
        scratch = 0
        if facts.takes_scratch and self._scratch and (started or call):
            scratch = self.guarded(self._scratch.of, op, args, kwargs)
        try:
            result = op(*args, **kwargs)
        except BaseException as error:
            self.guarded(self.watcher.failed, error)
            raise
        if started is not None:
            self.guarded(self._finish_op, started, facts, args, kwargs, result)
        elif call is not None:
            self.guarded(self._inner_op, call, facts, args, kwargs, result)
        elif facts.is_detach:
            self.guarded(self._detached, args[0], result)
        if scratch != 0 and self.is_active and (taker := started.node if started else call):
            self.add(ScratchTaken(taker.name, scratch))
        return result

    def guarded(self, step: Callable[..., Any], *args: Any) -> Any:
        """Runs a step of the recording, whose failure must end the record and not the program."""
        if not self.is_active:
            return None
        try:
            return step(*args)
        except Exception as fault:
            self._listener.cut_off(fault)
            return None

    def _learn(self, op: Any) -> OpFacts:
        declare_op(self.declarations, op)
        self.guarded(self._listener.new_op)
        return self._ops.setdefault(id(op), OpFacts(op))

    def _start_op(self, facts: OpFacts, args: Any, kwargs: Any) -> Started | None:
        self.thread.has_run_ops = True
        started = self.describe(facts.stem, facts.target, () if facts.is_new else args, kwargs)
        if started is None:
            return None
        if facts.communicates:
            started.communication = self.groups.describe(facts.op, facts.kind, args, kwargs)
        return self.start(started)

    def describe(
        self, stem: str, target: str, args: Any, kwargs: Any = None, compiled: CompiledCall | None = None
    ) -> Started | None:
        """Returns the event for a node that is about to run, or None if it is no part of the program."""
        if (place := self.stack.here()) is None:
            return None
        source, call, checkpointed, stepping = place
        node = Node("", "call_function", target, _NONE, _NO_KEYWORDS, _NONE, _NONE, None, source, _NONE, _NONE)
        started = Started(node, call, compiled=compiled)
        if (autograd_node := torch._C._current_autograd_node()) is not None:
            started.in_backward = True
            started.recomputed = checkpointed or call is not None
            if not started.recomputed:
                started.forward = self._forward_of(autograd_node._sequence_nr())
        elif torch._C._current_graph_task_id() != -1:  # A callback at the end of a backward pass.
            started.in_backward = True
        if stepping or self.is_stepping:
            self.follow_steps(started.in_backward)
            if not self.is_active:
                return None
        self.watcher.before(started)
        reads: dict[str, Edge] = {}
        node.args = [arg if type(arg) in _AS_THEY_ARE else self._argument(arg, reads, started) for arg in args]
        if kwargs:
            node.kwargs = {key: self._argument(arg, reads, started) for key, arg in kwargs.items()}
        node.reads = list(reads.values())
        node.name = self._name(stem)
        oldest, self.thread.subclass_sequence = self.thread.subclass_sequence, None
        if (sequence := torch.autograd._get_sequence_nr() - 1) != self.thread.sequence:
            self.thread.sequence = max(self.thread.sequence, (sequence if oldest is None else oldest) - 1)
            self.thread.sequence = min(self.thread.sequence, sequence - 1)
            self._claim_autograd_nodes(started, sequence)
        return started

    def _name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers[stem])}"

    def _claim_autograd_nodes(self, started: Started, newest: int) -> None:
        """Notes that the autograd nodes made since the last node belong to this one."""
        for sequence in range(self.thread.sequence + 1, newest + 1):
            if started.in_backward:
                self._recomputed[sequence] = torch._C._current_graph_task_id(), started.node.name
            else:
                self._forward[sequence] = started.node.name
                self._recomputed.clear()
        self.thread.sequence = newest

    def is_on_this_thread(self) -> bool:
        modes = range(torch._C._len_torch_dispatch_stack())
        return self.is_active and any(torch._C._get_dispatch_stack_at(at) is self for at in modes)

    def start(self, started: Started) -> Started:
        self.add(started)
        self._listener.node_starts()
        self._room -= 1
        if self._room <= 0:
            self._listener.cut_off(None)
        return started

    def _forward_of(self, sequence: int) -> str | None:
        if sequence != _ACCUMULATES:  # That runs straight after the node that made the gradient.
            task, name = self._recomputed.get(sequence, (None, None))
            is_nested = task is not None and task != torch._C._current_graph_task_id()
            self._latest_forward = name if is_nested else self._forward.get(sequence)
        return self._latest_forward

    def _argument(self, arg: Any, reads: dict[str, Edge], reader: Started) -> Arg:
        kind = type(arg)
        if kind in _AS_THEY_ARE:
            return arg
        if isinstance(arg, _Tensor):
            return self._read(arg, reads, reader)
        if kind is list or kind is tuple:
            return Seq([one if type(one) is int else self._argument(one, reads, reader) for one in arg], kind is tuple)
        if kind is Value:  # It stands for a storage, whose contents are not read.
            reads[arg.name] = Edge(arg.name, keeps_alive=False)
            return Ref(arg.name)
        if kind is float and -1e308 < arg < 1e308:
            return arg
        if kind in (torch.dtype, torch.device, torch.layout, torch.memory_format):
            return self._constants.get(arg) or self._constants.setdefault(arg, inert(arg, self._symbols, str))
        return script_object(arg) if kind is torch.ScriptObject else inert(arg, self._symbols, str)

    def _read(self, tensor: Any, reads: dict[str, Edge], reader: Started) -> Arg:
        ledger = self.ledger
        held = ledger.find(tensor)
        value = None if held is None else ledger.value_of(tensor, held)
        if value is None:
            if held is None and tensor.layout is not torch.strided:
                return Name("Tensor")
            value, held = self._placeholder(tensor, reader), ledger.find(tensor)
        if value.name not in reads:
            reads[value.name] = Edge(value.name)
        if held is not None:
            if held.writer is not None and held.writer not in reads:
                reads[held.writer] = Edge(held.writer, EdgeKind.MUTATION, keeps_alive=False)
            if type(tensor) is _Parameter and held.use < Use.PARAMETER:
                ledger.mark_storage(held, Use.PARAMETER)
        return Ref(value.name)

    def _placeholder(self, tensor: Any, reader: Started) -> Value:
        """Adds a node for a tensor that was there before the record, or that another thread or process made."""
        name = self._name("input")
        node = Node(name, "placeholder", name, source=reader.node.source)
        node.role = "parameter" if isinstance(tensor, _Parameter) else None
        self._beside(node, reader)
        value = self.ledger.describe(tensor, name, name)
        self.add(Finished(value))
        return value

    def _beside(self, node: Node, other: Started) -> None:
        self._room -= 1
        self.add(Started(node, other.call, other.forward, other.in_backward, other.recomputed))

    def _finish_op(self, started: Started, facts: OpFacts, args: Any, kwargs: Any, result: Any) -> None:
        written = [args[at] if at < len(args) else kwargs.get(key) for at, key in facts.writes]
        self.finish(started, result, facts.flops and facts.flops(args, kwargs, result), written)
        if facts.communicates:
            self._mark_communicated(args, result, started.in_backward)
        elif started.in_backward and facts.stem in ("clone", "copy_", "add_"):
            self._mark_if_accumulated(result)
        elif started.in_backward and facts.target == "aten.add.Tensor" and not torch.is_grad_enabled():
            self._note_sum(args[0], result)

    def _note_sum(self, earlier: Any, result: Any) -> None:
        """These are the terms on which autograd's input buffer adds in place, as it never does under a mode."""
        is_local, self.thread.adds_subclass = self.thread.adds_subclass, False
        old, new = self.ledger.find(earlier), self.ledger.find(result)
        if is_local or old is None or new is None or old.bytes != new.bytes or earlier.layout is not torch.strided:
            return
        if torch._C._storage_Use_Count(old.key) <= 2:  # The tensor, and the storage's Python object.
            self.add(Summed(old.name, new.name))

    def finish(self, started: Started, result: Any, flops: int | None = None, written: Any = ()) -> None:
        name, ledger = started.node.name, self.ledger
        for tensor in tensors_in(written) if written else ():
            if held := ledger.count(tensor, name):
                held.writer = name
        if isinstance(result, _Tensor):
            self.add(Finished(ledger.describe(result, name, name), flops))
            self.watcher.after()
        elif isinstance(result, (tuple, list)):
            picks: list[tuple[int, Value]] = []
            items = [self._item(started, at, item, picks) for at, item in enumerate(result)]
            self.add(Finished(Value(name, ValueKind.TUPLE, items=items), flops))
            self.watcher.after()
            for at, value in picks:  # As in an FX graph, a node picks each tensor out of the tuple.
                pick = Node(value.name, "call_function", "operator.getitem", [Ref(name), at], reads=[Edge(name)])
                pick.source = started.node.source
                self._beside(pick, started)
                self.add(Finished(value))
        else:
            is_scalar = isinstance(result, (bool, int, float))
            self.add(Finished(Value(name, ValueKind.SCALAR if is_scalar else ValueKind.OTHER), flops))
            self.watcher.after()

    def finish_compiled(self, started: Started, result: Any, call: OpenCall) -> None:
        self._claim_autograd_nodes(started, torch.autograd._get_sequence_nr() - 1)
        self.finish(started, result, call.flops or None)
        if call.syncs:  # What it waited for is for the check of its own graph.
            self.add_beside(started, "streams.synchronize_device.default", [])

    def _item(self, started: Started, at: int, item: Any, picks: list[tuple[int, Value]]) -> Value:
        name = started.node.name
        if not isinstance(item, _Tensor):
            for tensor in tensors_in(item):
                self.ledger.count(tensor, name)
            return Value(f"{name}[{at}]", ValueKind.OTHER)
        picks.append((at, self.ledger.describe(item, self._name("getitem"), name)))
        return replace(picks[-1][1], name=f"{name}[{at}]")

    def _inner_op(self, call: OpenCall, facts: OpFacts, args: Any, kwargs: Any, result: Any) -> None:
        self.allocated_inside(call, result)
        call.flops += (facts.flops and facts.flops(args, kwargs, result)) or 0
        call.syncs |= facts.may_sync and leaves_or_enters_host(facts, args, result)
        if facts.communicates:
            name = self._name(facts.stem)
            member = Node(name, "call_function", facts.target, outputs=[Value(name)])
            self.add(Communicated(call.name, member, self.groups.describe(facts.op, facts.kind, args, kwargs)))
            self._mark_communicated(args, result, torch._C._current_graph_task_id() != -1)

    def allocated_inside(self, call: OpenCall, result: Any) -> None:
        for tensor in tensors_in(result):
            inner = self.stack.assigned_name() if self.ledger.find(tensor) is None else None
            self.ledger.count(tensor, call.name, None, inner)

    def _detached(self, tensor: Any, result: Any) -> None:
        """Autograd detaches each tensor that it saves or unpacks, but only under a mode, so that is no node."""
        held = self.ledger.find(tensor)
        if held is not None and (value := self.ledger.value_of(tensor, held)) is not None:
            held.views[result._cdata] = value
            self._mark_if_accumulated(result)

    def _mark_if_accumulated(self, result: Any) -> None:
        node = torch._C._current_autograd_node()
        if node is not None and node._sequence_nr() == _ACCUMULATES and (held := self.ledger.find(result)):
            self.ledger.mark_storage(held, Use.ACCUMULATED)

    def _mark_communicated(self, args: Any, result: Any, in_backward: bool) -> None:
        for tensor in tensors_in((args, result)):
            self.ledger.mark(tensor, Use.COLLECTIVE if in_backward else Use.FORWARD_COLLECTIVE)

    def note_call(self, target: str, args: Any = (), kwargs: Any = None) -> Started | None:
        """Adds a node for a call that bypasses the dispatcher and gives no tensor, such as `Tensor.tolist`."""
        if self.thread.call is not None or torch._C._get_dispatch_mode(_FAKE) is not None:
            return None
        if started := self.describe(target.split(".")[1 if is_stream_op(target) else -1], target, args, kwargs):
            self.finish(self.start(started), None)
        return started

    def note_sync(self, target: str, args: Any = ()) -> None:
        if self.thread.call is None:
            self.note_call(target, args)
        else:
            self.thread.call.syncs = True

    def add_beside(self, other: Started, target: str, args: list[Arg]) -> None:
        """Adds a sync that the program did not write, at the place of another node."""
        node = Node(self._name(target.split(".")[1]), "call_function", target, args, source=other.node.source)
        self._beside(node, other)
        self.add(Finished(Value(node.name, ValueKind.OTHER)))

    def resize_storage(self, resize: Callable[..., Any], storage: Any, size: int) -> Any:
        """FSDP frees and regrows its gathered weights like this, which is no op."""
        held = self.ledger.of_storage(storage)
        if held is None or held.bytes == size:
            return resize(storage, size)
        call = self.thread.call
        started = None if call else self.guarded(self.note_call, RESIZE_STORAGE, (held.latest, size))
        try:
            result = resize(storage, size)
        except BaseException as error:
            self.guarded(self.watcher.failed, error)
            raise
        if self.is_active:
            if not held.bytes:
                self.ledger.mark_storage(held, Use.GATHERED)
            self.ledger.resized(held, size, call.name if call else started and started.node.name)
        return result
