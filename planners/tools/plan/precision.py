"""Training in bfloat16: with the weights converted, or under autocast."""

from collections import Counter

from msgspec.structs import replace

from fxlens.ops import op_key
from fxlens.ops.kinds import is_attention
from planners.tools.plan.step import END, OWN, Block, CannotPredict, Effect, Step

PRECISIONS = {"bf16": "weights in bfloat16", "autocast": "autocast to bfloat16"}
_LOWERED = ("aten.mm", "aten.addmm", "aten.bmm", "aten.baddbmm", "aten.convolution", "aten.cudnn_convolution")
_RAISED = ("aten._log_softmax", "aten.nll_loss_forward", "aten.mse_loss")
_RAISED_ON_GPU = ("aten._softmax", "aten.native_layer_norm", "aten.native_group_norm", "aten.pow", "aten.rsqrt")
_FOLLOWS_FIRST = ("aten.native_layer_norm", "aten.native_batch_norm", "aten.cudnn_batch_norm", "aten.native_group_norm")
_UNSEEN_CASTS = "a cast to float32, as in many norms and losses, leaves no trace in a float32 run"


def other_precision(step: Step, blocks: list[Block], name: str) -> Effect:
    sizes: Counter[str | None] = Counter()
    for block in step.blocks:
        if block.category in ("parameters", "activations") and block.value:
            sizes[block.value.dtype] += block.bytes
    if not sizes["f32"] or sizes["bf16"] + sizes["f16"] > sizes["f32"] / 20:
        raise CannotPredict("The run does not compute in float32 alone, so another precision cannot be predicted.")
    effect = _converted(step, blocks) if name == "bf16" else _autocast(step, blocks)
    if step.device == "cpu" and step.has_convolutions:
        doubt = "a CPU's bfloat16 convolutions may take far more scratch memory"
        return effect._replace(estimate=f"{effect.estimate}; {doubt}")
    return effect


def _is_float32(block: Block) -> bool:
    """A buffer of compiled code has no recorded dtype, and is taken for a float."""
    return block.value is None or block.value.dtype == "f32"


def _converted(step: Step, blocks: list[Block]) -> Effect:
    kept = _upcast_by_transformers(step)
    for at in _math_attention(step):
        kept.update(block for one in (at, *step.backward_of.get(at, ())) for block in step.made_by.get(one, ()))
    changed = [
        replace(block, bytes=block.bytes // 2) if _is_float32(block) and at not in kept else block
        for at, block in enumerate(blocks)
    ]
    built = max((span.stop for span in step.spans("setup")), default=0) - 1
    changed += [  # The model is still built in float32.
        replace(block, bytes=block.bytes // 2, dies=built + END)
        for block in blocks
        if block.category == "parameters" and block.born < built
    ]
    lines = ["model.to(torch.bfloat16)  # Before the optimizer is made. Floating-point inputs need the same cast."]
    note = "Without float32 weights, small updates are rounded away, so training may go differently."
    return Effect(changed, lines, 0, _UNSEEN_CASTS, [note])


def _math_attention(step: Step) -> set[int]:
    """The nodes of attention's fallback, which computes in float32. They are the ops of one line around its softmax."""
    nodes = step.graph.nodes
    found: set[int] = set()
    for at, node in enumerate(nodes):
        if op_key(node.target) == "aten._safe_softmax" and step.phase_at(at) == "forward":
            place = node.source, node.module
            for others in (range(at, -1, -1), range(at, len(nodes))):
                for other in others:
                    if (nodes[other].source, nodes[other].module) != place:
                        break
                    found.add(other)
    return found


def _upcast_by_transformers(step: Step) -> set[int]:
    """That library computes its loss and its RMS norms in float32, whatever the weights are."""
    kept: set[int] = set()
    if step.model_type.startswith("transformers."):
        for at, node in enumerate(step.graph.nodes):
            if (op := op_key(node.target)) in _RAISED and at in step.backward_of:
                kept.update(block for one in (at, *step.backward_of[at]) for block in step.made_by.get(one, ()))
            elif op == "aten.pow" and (call := next(step.calls_around(at), None)) and call.type.endswith("RMSNorm"):
                kept.update(block for block in step.reads[at] if step.blocks[block].category == "activations")
    return kept


def _autocast(step: Step, blocks: list[Block]) -> Effect:
    """Follows the dtypes through forward. Products give bfloat16, and other ops give the widest of their arguments."""
    if step.is_compiled:
        raise CannotPredict("What autocast does inside compiled code cannot be predicted.")
    changed = list(blocks)
    low: set[int] = set()
    lowered: dict[int, set[int]] = {}  # For each product, the bytes of the arguments that are cast for it.
    raised = _RAISED + (() if step.device == "cpu" else _RAISED_ON_GPU)
    in_float32 = _math_attention(step)
    for span in step.spans("forward"):
        for at in (at for at in range(span.start, span.stop) if at not in in_float32):
            target = step.graph.nodes[at].target
            op, floats = op_key(target), [block for block in step.reads[at] if _is_float32(step.blocks[block])]
            if op in _LOWERED or is_attention(op):
                lowered[at] = {step.blocks[one].bytes for one in floats if one not in low}
                changed += [_cast(step, blocks[one], one, at, span.stop) for one in floats if one not in low]
            elif op in raised or not floats or not low.issuperset(floats[:1] if op in _FOLLOWS_FIRST else floats):
                continue
            low.update(block for block in step.made_by.get(at, ()) if _is_float32(step.blocks[block]))
    for at, execution in enumerate(step.executions):
        if execution.forward is not None and not low.isdisjoint(step.made_by.get(execution.forward, ())):
            for one in (one for one in step.made_by.get(at, ()) if _is_float32(step.blocks[one])):
                if execution.flops and step.blocks[one].bytes in lowered.get(execution.forward, ()):
                    # The gradient of a cast argument is made in bfloat16, and then cast back.
                    cast = step.backward_of[execution.forward][-1] + END
                    changed.append(Block(blocks[one].bytes // 2, blocks[one].born, cast + OWN / 4, "temporaries"))
                    changed[one] = replace(blocks[one], born=min(cast + OWN / 8, blocks[one].dies))
                else:
                    low.add(one)
    for at, block in enumerate(step.blocks):
        if at in low and block.category != "gradients":
            changed[at] = replace(blocks[at], bytes=blocks[at].bytes // 2)
        elif block.category == "activations" and (readers := step.readers.get(at)):
            savers = {step.executions[node].forward for node in readers} - {None}
            if savers and savers <= lowered.keys():  # The products save its copy now.
                last = max(node for node in (block.node, *readers) if step.executions[node].forward is None)
                changed[at] = replace(blocks[at], dies=min(last + END, block.dies))
    device = step.device.partition(":")[0]
    lines = [
        "# Around the forward pass and the loss, but not around backward:",
        f"autocast = torch.autocast({device!r}, dtype=torch.bfloat16)  # with autocast: loss = ...",
    ]
    return Effect(changed, lines, 0, _UNSEEN_CASTS, ["Products are computed in bfloat16, so results change slightly."])


def _cast(step: Step, block: Block, at: int, node: int, forward_end: int) -> Block:
    """The copy that autocast makes of an argument. It lives while backward needs it, and that of a weight is cached."""
    backward = step.backward_of.get(node, [])
    dies = node + END
    if any(at in step.reads[one] for one in backward):
        dies = backward[-1] + END
    elif block.category == "parameters":
        dies = forward_end - 1 + END
    return Block(block.bytes // 2, node + OWN / 2, dies, "activations", step.graph.nodes[node].module)
