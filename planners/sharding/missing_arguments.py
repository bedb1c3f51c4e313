"""Questions about nodes whose file names their tensor inputs and no other argument."""

from fxlens.model import Arg, Node, Ref
from fxlens.ops import effects, op_name
from planners.sharding import oracle
from planners.sharding.questions import Operand, Question

_TAKE_ONLY_TENSORS = {"mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "t", "alias", "clone", "detach"}
_ANY_NUMBER = 2.0


def stand_in_question(node: Node, operands: list[Operand], mesh: tuple[int, ...]) -> Question | None:
    """None if a missing argument, such as a dimension, could change the placements."""
    slots = {str(at): operand for at, operand in enumerate(operands)}
    args: list[Arg] = [Ref(slot) for slot in slots]
    call = Node(node.name, "call_function", node.target, args)
    if op_name(call) in _TAKE_ONLY_TENSORS:
        return Question(call, slots, mesh)
    if (known := effects(call)) and known.pointwise:
        for numbers in range(3):
            question = Question(Node(call.name, call.op, call.target, args + [_ANY_NUMBER] * numbers), slots, mesh)
            if not oracle.ask(question).refusal:
                return question
    return None
