"""Judges each node from the placements of its inputs, and works out those that are not recorded."""

from fxlens.model import Graph, Mesh, Node, Ref, Seq, Value, ValueKind
from fxlens.model.placements import normalised, parse_placement
from fxlens.model.sharding import Placements
from planners.facts.aliasing import picked_item
from planners.facts.placements import oracle
from planners.facts.placements.meshes import Meshes
from planners.facts.placements.operands import Operands
from planners.facts.placements.oracle import stand_in_question
from planners.facts.placements.questions import MOST_RESULTS, Answer, Question
from planners.facts.placements.verdicts import Contradiction, Propagation, Verdict
from planners.facts.placements.written import forward_dtype, requested_placements, subject, written_kind

_TRIAL_RANKS = (2, 4, 8, 3)
_NO_TENSOR = (ValueKind.SCALAR, ValueKind.OTHER)
NO_SHAPES = "the shape or value of an argument is unknown"

_Records = list[tuple[str, Value | None]]
"""For each result of an op: the node that records it, and the record."""


def propagate(graph: Graph, meshes: Meshes) -> Propagation:
    """Propagates placements through a graph.

    Where the mesh or a symbolic size is unknown, only what holds for several stand-ins is kept.
    """
    first = _Walk(graph, meshes, _TRIAL_RANKS[0]).run()
    if first.guessed_mesh or first.known.sizes.stand_ins:
        for ranks in _TRIAL_RANKS[1:] if first.guessed_mesh else _TRIAL_RANKS[-1:]:
            if any(verdict.cause == "implicit" for verdict in first.verdicts.values()):
                _keep_what_holds(first, _Walk(graph, meshes, ranks).run())
    return first


def _keep_what_holds(first: Propagation, other: Propagation) -> None:
    for name, verdict in first.verdicts.items():
        if name in other.checked and verdict.cause == "implicit":
            second = other.verdicts.get(name, Verdict(verdict.node, {}, None))
            first.verdicts[name] = verdict._replace(
                moves=verdict.moves if second.communicates or not verdict.communicates else (),
                contradictions=verdict.contradictions if second.contradictions else (),
                refusal=second.refusal and verdict.refusal,
            )


def _beyond_judging(node: Node, placements: list[Placements | None], mesh: Mesh | None) -> str | None:
    if mesh is None and any(word.startswith("_S") for words in placements for word in words or ()):
        return "a strided shard means nothing without the mesh's sizes"
    if "scaled_dot_product" in node.target:
        taken = {word for words in placements[:3] for word in normalised(words or ())}
        on_accelerator = (node.outputs[0].device or "cpu") != "cpu"
        if taken & {"S(2)"} if on_accelerator else taken - {"R", "S(0)", "S(1)"}:
            return "beyond batches and heads, attention's strategies depend on the device and on context parallelism"
    return None


class _Walk:
    def __init__(self, graph: Graph, meshes: Meshes, trial_ranks: int) -> None:
        self.graph, self.meshes, self.trial_ranks = graph, meshes, trial_ranks
        self.known = Operands(graph, meshes.placed, even=trial_ranks % 2 == 0)
        self.propagation = Propagation(graph, meshes, self.known)
        self.follows_inputs = bool(graph.mesh) and any(node.sharding and node.sharding.assumed for node in graph.nodes)
        """Whether the user has set placements on inputs. Every other input is then replicated."""
        self.replicated = ("R",) * len(graph.mesh.shape) if graph.mesh else ()
        self.tuples = {node.name for node, value in meshes.placed if node.outputs[0].items}
        """The nodes that return a tuple of DTensors."""
        self.lost: set[str] = set()
        """Values whose placements should follow from the inputs', but come after an op that was not checked."""
        self.due: dict[str, Placements] = {}
        """What a wrongly recorded value should have been."""

    def run(self) -> Propagation:
        for node in self.graph.nodes:
            if node.outputs:
                self._visit(node, node.outputs[0])
        return self.propagation

    def _visit(self, node: Node, value: Value) -> None:
        placements, faults = self.known.placements, self.meshes.faults
        placed = [edge.value for edge in node.reads if edge.value in placements or edge.value in self.tuples]
        if faults and (value.name in faults or any(name in faults for name in placed)):
            return
        if value.kind in _NO_TENSOR or (placed and value.shape is None and self.known.note_query(node)):
            return
        if self.lost and any(edge.value in self.lost for edge in node.reads):
            self._skip(node, "it follows an op that was not checked")
        elif (placed or value.placements) and (kind := written_kind(node)):
            self._written(node, value, kind)
        elif self.follows_inputs and self._stays_replicated(node, placed):
            self._replicate(node, value)
        elif placed and placed[0] in self.tuples and (index := picked_item(node)) is not None:
            self._part(node, value, placed[0], index)
        elif placed or (node.sharding and node.sharding.parameters):
            self._operator(node, value, placed)

    def _skip(self, node: Node, reason: str) -> None:
        self.propagation.skipped[node.name] = reason
        if self.follows_inputs:
            self.lost.add(node.name)

    def _stays_replicated(self, node: Node, placed: list[str]) -> bool:
        placements = self.known.placements
        return node.sharding is None and all(placements.get(name) == self.replicated for name in placed)

    def _replicate(self, node: Node, value: Value) -> None:
        if node.reads:
            self.propagation.checked.add(node.name)
        if value.shape is not None:
            self.known.placements[value.name] = self.replicated
            if value.stride is None and node.args and len(value.shape) > 2 and (resolved := self.known.of_node(node)):
                # How a later `linear` decomposes, and so what it sends, turns on its input's strides.
                results = oracle.ask(Question(*resolved, (1,) * len(self.replicated))).results
                if results and results[0] and results[0].shape == self.known.numbers(value.shape):
                    self.known.note_result(value.name, results[0], value)
        for part in value.items:
            if part.shape is not None:
                self.known.placements[part.name] = self.replicated

    def _mesh(self, name: str, width: int) -> tuple[Mesh | None, tuple[int, ...]]:
        if mesh := self.meshes.of(self.known.value(name), width):
            return mesh, mesh.shape
        self.propagation.guessed_mesh = True
        return None, (self.trial_ranks,) * width

    def _conclude(self, verdict: Verdict) -> None:
        self.propagation.checked.add(verdict.node.name)
        if verdict.moves or verdict.contradictions or verdict.refusal:
            self.propagation.verdicts[verdict.node.name] = verdict

    def _written(self, node: Node, value: Value, kind: str) -> None:
        name = subject(node) or ""
        source, recorded = self.known.tensor(name), value.placements
        target = requested_placements(node) if kind in ("redistribute", "from_local") else None
        contradictions: tuple[Contradiction, ...] = ()
        if target and value.shape is not None:
            target = normalised(target, len(value.shape))
            if recorded and target != normalised(recorded, len(value.shape)):
                contradictions = (Contradiction(node.name, recorded, target),)
                self.due[value.name] = target
        verdict = Verdict(node, {name: source} if source else {}, None, "written", contradictions=contradictions)
        if source and source.placements and kind in ("redistribute", "full_tensor"):
            source = source._replace(placements=self.due.get(name, source.placements))
            if kind == "redistribute":  # It casts before it communicates.
                source = source._replace(dtype=forward_dtype(node) or value.dtype or source.dtype)
            width = len(source.placements or ())
            target = ("R",) * width if kind == "full_tensor" else target or recorded
            if target and len(target) == width:
                mesh, sizes = self._mesh(name, width)
                move = oracle.move_to(source, target, sizes)
                verdict = verdict._replace(mesh=mesh, moves=(move,) if move.steps else ())
                if kind == "redistribute":
                    self.known.note_result(value.name, source._replace(placements=target), value)
        self._conclude(verdict)

    def _part(self, node: Node, value: Value, whole: str, index: int) -> None:
        parts = self.known.constants.get(whole)
        if index < 0 and isinstance(parts, Seq):
            index += len(parts.items)
        name = f"{whole}[{index}]"
        if (part := self.known.tensor(name)) is None or part.placements is None:
            return None
        ndim, recorded = len(part.shape), value.placements
        contradictions: tuple[Contradiction, ...] = ()
        if name in self.due:
            self.due[value.name] = self.due[name]
        elif recorded and normalised(recorded, ndim) != normalised(part.placements, ndim):
            contradictions = (Contradiction(node.name, recorded, part.placements),)
            self.due[value.name] = part.placements
        self.known.note_result(value.name, part, value)
        return self._conclude(Verdict(node, {whole: part}, None, contradictions=contradictions))

    def _operator(self, node: Node, value: Value, placed: list[str]) -> None:
        if self._runs_subgraph(node) and not self.follows_inputs:
            return None
        if (resolved := self.known.of_node(node)) is None:
            return self._skip(node, NO_SHAPES)
        operands = resolved[1] | self.known.of_module(self.graph, node)
        words = [operand.placements for operand in operands.values() if operand.placements]
        if not words or any(len(placements) != len(words[0]) for placements in words):
            return self._skip(node, "its operands lie on different meshes")
        mesh, sizes = self._mesh(placed[0] if placed else node.name, len(words[0]))
        module = self.graph.modules.get(node.target) if node.op == "call_module" else None
        question = Question(resolved[0], operands, sizes, module)
        records = self._records(node, value)
        recorded = [record.placements if record else None for _, record in records]
        if reason := _beyond_judging(node, [*words, *recorded], mesh):
            return self._skip(node, reason)
        answer = oracle.best_answer(question, recorded, value.dtype)
        if answer.refusal and len(node.args) == len(operands) and not node.kwargs:
            # A networkx graph has edges and no other arguments.
            question = stand_in_question(node, list(operands.values()), sizes) or question
            answer = oracle.best_answer(question, recorded, value.dtype)
        if self.due and any(name in self.due for name in operands):
            question, answer = self._without_earlier_fault(question, answer, list(operands), recorded)
        if answer.refusal:
            return self._refused(question, Verdict(node, operands, mesh, refusal=answer.refusal), answer)
        if reason := self._incomparable(answer, records):
            return self._skip(node, reason)
        contradictions = self._contradictions(question, answer, records, value)
        self._note_results(value, answer, records)
        return self._conclude(Verdict(node, operands, mesh, "implicit", answer.moves, contradictions))

    def _runs_subgraph(self, node: Node) -> bool:
        return bool(self.graph.subgraphs) and node.target.startswith("higher_order.")

    def _records(self, node: Node, value: Value) -> _Records:
        """Returns the recorded values of a node's results. Printed text annotates a tuple's parts only where taken."""
        if value.shape is not None or value.placements:
            return [(node.name, value)]
        found = {at: (node.name, part) for at, part in enumerate(value.items) if part.placements}
        for user in self.propagation.users(node.name):
            at = picked_item(user)
            if at is not None and 0 <= at < MOST_RESULTS and user.outputs and user.name not in self.meshes.faults:
                found.setdefault(at, (user.name, user.outputs[0]))
        return [found.get(at, (node.name, None)) for at in range(max(found, default=-1) + 1)]

    def _without_earlier_fault(
        self, question: Question, answer: Answer, names: list[str], recorded: oracle.Recorded
    ) -> tuple[Question, Answer]:
        """Asks again with corrected inputs, so that a node is not blamed for an earlier node's fault."""
        if not (answer.refusal or answer.communicates or oracle.disagreements(answer, recorded, question.mesh)):
            return question, answer
        operands = {
            slot: operand._replace(placements=self.due.get(name, operand.placements))
            for name, (slot, operand) in zip(names, question.operands.items(), strict=True)
        }
        mended = question._replace(operands=operands)
        second = oracle.best_answer(mended, recorded)
        return (
            (question, answer) if second.refusal or oracle.contradicts(mended, second, recorded) else (mended, second)
        )

    def _refused(self, question: Question, verdict: Verdict, answer: Answer) -> None:
        self._skip(verdict.node, answer.refusal or "")
        if self.follows_inputs and answer.has_rule:
            whole = {name: one._replace(placements=self.replicated) for name, one in question.operands.items()}
            if not oracle.ask(question._replace(operands=whole)).refusal:
                del self.propagation.skipped[verdict.node.name]
                self._conclude(verdict)

    def _incomparable(self, answer: Answer, records: _Records) -> str | None:
        for result, (_, record) in zip(answer.results, records, strict=False):
            if result and record:
                if record.shape is not None and self.known.numbers(record.shape) != result.shape:
                    return "its recorded shape is not the one that its arguments give"
                if record.placements and not all(map(parse_placement, record.placements)):
                    return "its placement is not one of PyTorch's"
        return None

    def _contradictions(
        self, question: Question, answer: Answer, records: _Records, value: Value
    ) -> tuple[Contradiction, ...]:
        recorded = [record.placements if record else None for _, record in records]
        if not oracle.contradicts(question, answer, recorded):
            return ()
        found: dict[str, Contradiction] = {}
        for at in dict.fromkeys(at for at, _ in oracle.disagreements(answer, recorded, question.mesh)):
            (holder, record), result = records[at], answer.results[at]
            if record and record.placements and result and result.placements:
                found.setdefault(holder, Contradiction(holder, record.placements, result.placements))
                self.due[value.name if record is value else f"{value.name}[{at}]"] = result.placements
        return tuple(found.values())

    def _note_results(self, value: Value, answer: Answer, records: _Records) -> None:
        if not answer.many:
            if answer.results and answer.results[0]:
                self.known.note_result(value.name, answer.results[0], value)
            return
        parts = [f"{value.name}[{at}]" for at in range(len(answer.results))]
        for at, (name, result) in enumerate(zip(parts, answer.results, strict=True)):
            record = records[at][1] if at < len(records) else None
            if result:
                placements = (record and record.placements) or result.placements
                self.known.note_result(name, result._replace(placements=placements), record)
        self.known.constants[value.name] = Seq([Ref(name) for name in parts], is_tuple=True)
        self.tuples.add(value.name)
