"""Puts questions to DTensor, each distinct one once. torch is imported with the first."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from types import ModuleType

from msgspec.structs import replace

from fxlens.model import Arg, Call, Node, Ref, Seq
from fxlens.model.placements import normalised, parse_placement
from fxlens.model.sharding import Placements
from fxlens.ops import effects, op_name
from planners.facts.placements.collective_costs import step_between
from planners.facts.placements.questions import Answer, Move, Operand, Question

_TAKE_ONLY_TENSORS = {"mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "t", "alias", "clone", "detach"}
_ANY_NUMBER = 2.0


def stand_in_question(node: Node, operands: list[Operand], mesh: tuple[int, ...]) -> Question | None:
    """Builds a question for a node without arguments, or None if a missing one could change the placements."""
    slots = {str(at): operand for at, operand in enumerate(operands)}
    args: list[Arg] = [Ref(slot) for slot in slots]
    call = Node(node.name, "call_function", node.target, args)
    if op_name(call) in _TAKE_ONLY_TENSORS:
        return Question(call, slots, mesh)
    if (known := effects(call)) and known.pointwise:
        for numbers in range(3):
            question = Question(Node(call.name, call.op, call.target, args + [_ANY_NUMBER] * numbers), slots, mesh)
            if not ask(question).refusal:
                return question
    return None


_MOST_SEARCHED_DIMS = 5
"""DTensor tries every combination of strategies over the mesh dimensions."""

_MOST_ANSWERS = 50_000
_MOST_OPERANDS_VARIED = 8
_FLOATS = ("f16", "bf16", "f32")
_answers: dict[Hashable, Answer] = {}
"""No `lru_cache`: a question cannot be hashed, and its key leaves out the names, so that repeated layers share one."""

Recorded = Sequence[Placements | None]


@lru_cache(maxsize=1)
def _dtensor() -> ModuleType | None:
    try:
        from planners.facts.placements import dtensor
    except ImportError:
        return None
    return dtensor


def ask(question: Question) -> Answer:
    node, operands = question.node, question.operands
    slots = {name: at for at, name in enumerate(operands)}
    key = (
        node.op,
        repr(question.module) if question.module else node.target,
        tuple([_frozen(arg, slots) for arg in node.args]),
        tuple([(name, _frozen(arg, slots)) for name, arg in node.kwargs.items()]) if node.kwargs else (),
        tuple(operands.values()),
        question.mesh,
        question.training,
        question.fsdp_strides,
    )
    if (answer := _answers.get(key)) is None:
        if len(question.mesh) > _MOST_SEARCHED_DIMS:
            return Answer(refusal=f"its mesh has more than {_MOST_SEARCHED_DIMS} dimensions")
        if (dtensor := _dtensor()) is None:
            return Answer(refusal="the installed PyTorch is too old, or was built without DTensor", has_rule=False)
        if len(_answers) >= _MOST_ANSWERS:
            forget()
        answer = _answers[key] = dtensor.run(question)
    return answer


def forget() -> None:
    _answers.clear()
    move_to.cache_clear()


def _frozen(arg: Arg, slots: dict[str, int]) -> Hashable:
    if isinstance(arg, Ref):
        return Ref, slots.get(arg.name)
    if isinstance(arg, Seq):
        return arg.is_tuple, *[_frozen(item, slots) for item in arg.items]
    if isinstance(arg, Call):
        return arg.function, *arg.kwargs, *[_frozen(item, slots) for item in (*arg.args, *arg.kwargs.values())]
    return type(arg).__name__, arg


def disagreements(answer: Answer, recorded: Recorded, mesh: tuple[int, ...]) -> list[tuple[int, int]]:
    """Lists each (result, mesh dimension) where the record differs from DTensor's answer.

    On a single rank all placements are alike.
    """
    found = []
    for at, (result, placements) in enumerate(zip(answer.results, recorded, strict=False)):
        if result and result.placements and placements and result.placements != placements:
            ndim = len(result.shape)
            pairs = zip(normalised(result.placements, ndim), normalised(placements, ndim), mesh, strict=False)
            found += [(at, dim) for dim, (ours, theirs, ranks) in enumerate(pairs) if ours != theirs and ranks > 1]
    return found


def best_answer(question: Question, recorded: Recorded, dtype: str | None = None) -> Answer:
    """Returns the answer that is closest to the record, among those that the facts missing from a dump allow."""

    def demerit(answer: Answer) -> tuple[bool, bool, bool]:
        return bool(answer.refusal), bool(disagreements(answer, recorded, question.mesh)), answer.communicates

    if question.node.target.endswith(".scaled_dot_product_attention"):
        # Accelerators keep a fused kernel under dropout or a mask. The CPU, on which we ask, falls back to matmuls.
        kept = {key: arg for key, arg in question.node.kwargs.items() if key not in ("dropout_p", "attn_mask")}
        question = question._replace(node=replace(question.node, args=question.node.args[:3], kwargs=kept))
    best = ask(question)
    if best.has_rule and (best.refusal or (any(recorded) and any(demerit(best)))):
        return min([best, *map(ask, _variants(question, best, dtype))], key=demerit)
    return best


def _variants(question: Question, first: Answer, dtype: str | None) -> Iterator[Question]:
    operands = question.operands
    if first.refusal and dtype in _FLOATS:
        # Autocast leaves no node behind.
        cast = {name: one._replace(dtype=dtype) if one.dtype in _FLOATS else one for name, one in operands.items()}
        yield (question := question._replace(operands=cast))
    yield question._replace(training=True)
    if first.refusal:
        yield question._replace(operands={name: one._replace(stride=None) for name, one in operands.items()})
    if any(word.startswith("_S") for one in operands.values() for word in one.placements or ()):
        yield question._replace(fsdp_strides=True)


def contradicts(question: Question, answer: Answer, recorded: Recorded) -> bool:
    """Whether DTensor could not have given the recorded placements.

    DTensor never communicates while a strategy fits. Once it must, its pick turns on sizes, so any strategy is
    accepted.
    """
    dims = {dim for _, dim in disagreements(answer, recorded, question.mesh)}
    if not dims or not answer.communicates:
        return bool(dims)
    dtype = next((result.dtype for result in answer.results if result), None)
    return not all(_some_strategy_gives(question, recorded, dim, dtype) for dim in dims)


def _some_strategy_gives(question: Question, recorded: Recorded, dim: int, dtype: str | None) -> bool:
    """Tries each placement for one operand. The others are replicated, and so become whatever suits at no cost."""
    mesh = (question.mesh[dim],)
    wanted = [placements and placements[dim : dim + 1] for placements in recorded]
    whole = {name: one._replace(placements=one.placements and ("R",)) for name, one in question.operands.items()}
    trials = [whole]
    for name, one in list(question.operands.items())[:_MOST_OPERANDS_VARIED]:
        if one.placements:
            words = [normalised(one.placements)[dim], *(f"S({axis})" for axis in range(len(one.shape)))]
            trials += [whole | {name: one._replace(placements=(word,))} for word in dict.fromkeys(words)]
    answers = (best_answer(question._replace(operands=operands, mesh=mesh), (), dtype) for operands in trials)
    return any(not answer.refusal and not disagreements(answer, wanted, mesh) for answer in answers)


@lru_cache(maxsize=4096)
def move_to(tensor: Operand, target: Placements, mesh: tuple[int, ...], operand: int = 0) -> Move:
    """Returns the redistribution of `tensor` to `target`, in the steps that DTensor takes."""
    ndim = len(tensor.shape)
    before, after = normalised(tensor.placements or (), ndim), normalised(target, ndim)
    pairs = enumerate(zip(before, after, strict=True))
    steps = tuple(step_between(dim, old, new, mesh[dim]) for dim, (old, new) in pairs if old != new)
    is_intricate = steps and 1 < len(mesh) <= _MOST_SEARCHED_DIMS and all(map(parse_placement, before + after))
    if is_intricate and (dtensor := _dtensor()):
        steps = dtensor.planned_steps(tensor, target, mesh) or steps
    return Move(operand, tensor, target, steps)
