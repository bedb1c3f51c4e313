"""Gradient accumulation: each batch is cut into micro-batches, whose gradients are added up."""

from msgspec.structs import replace

from fxlens.model import Value
from planners.tools.plan.step import END, Block, CannotPredict, Effect, Step


def batch_size(step: Step) -> int | None:
    """The first dimension of the first tensor that the model is given, where each call has the same."""
    sizes = {value.shape[0] if value and value.shape else None for value in map(_first, _given(step))}
    return size if len(sizes) == 1 and isinstance(size := sizes.pop(), int) else None


def _first(values: list[Value]) -> Value | None:
    return values[0] if values else None


def _given(step: Step) -> list[list[Value]]:
    """For each call of the model, its arguments as its ops read them. A storage may hold more than the argument."""
    found = []
    for call in step.calls.get("", ()):
        edges = (edge for node in step.graph.nodes[call.start : call.stop] for edge in node.reads if edge.keeps_alive)
        values = (step.values.get(edge.value) for edge in edges)
        found.append([value for value in values if value and value.storage in call.inputs[:1]][:1])
    return found


def accumulated(step: Step, blocks: list[Block], parts: int) -> Effect:
    size = batch_size(step)
    if size is None:
        raise CannotPredict("The run does not show one batch size among the model's arguments.")
    if size % parts:
        raise CannotPredict(f"A batch of {size:,} cannot be cut into {parts:,} equal micro-batches.")
    changed = list(blocks)
    for at in _of_the_batch(step):
        changed[at] = replace(blocks[at], bytes=-(-blocks[at].bytes // parts))
    for node, scratch in step.scratch.items():  # A kernel's scratch is mostly copies of its operands and results.
        around = {*step.reads[node], *step.made_by.get(node, ())}
        now, before = (sum(sizes[at].bytes for at in around) for sizes in (changed, blocks))
        for at in scratch if before else ():
            changed[at] = replace(blocks[at], bytes=blocks[at].bytes * now // before)
    # The recorded passes now stand for a later micro-batch, which finds the gradients there and adds its own to them.
    for span in step.spans("backward"):
        start = max((one.start for one in step.spans("forward") if one.start < span.start), default=span.start)
        older = (one.dies for one in blocks if one.category == "gradients" and one.born < start <= one.dies < span.stop)
        since = max(older, default=start)
        for at in step.made_in(span.start, span.stop):
            if (block := blocks[at]).category == "gradients" and block.dies >= span.stop - 1:
                forward = step.executions[block.node].forward
                added = step.backward_of[forward][-1] if forward is not None else block.node
                changed[at] = replace(block, dies=added + END, category="temporaries")
                changed.append(replace(block, born=min(since, block.born)))
    lines = [
        "def accumulate(loss_of, *batch):  # Call this in place of loss_of(*batch).backward().",
        f"    for micro_batch in zip(*(tensor.chunk({parts}) for tensor in batch)):",
        f"        (loss_of(*micro_batch) / {parts}).backward()",
    ]
    notes = [f"A micro-batch has {size // parts:,} of the {size:,} samples."]
    if any("batch_norm" in node.target for node in step.graph.nodes):
        notes.append("Batch norm would take its statistics from one micro-batch.")
    return Effect(changed, lines, 0, "all that is computed from the batch is taken to shrink with it", notes)


def _of_the_batch(step: Step) -> set[int]:
    """The blocks that are computed from the model's arguments, except those on their way to be a weight's gradient."""
    given = {step.block_of(storage, call.start) for call in step.calls.get("", ()) for storage in call.inputs}
    found: set[int] = set()
    nodes: set[int] = set()
    for at, reads in enumerate(step.reads):
        if step.phase_at(at) in ("forward", "backward") and (
            step.executions[at].forward in nodes or any(block in found or block in given for block in reads)
        ):
            nodes.add(at)
            found.update(one for one in step.made_by.get(at, ()) if step.blocks[one].category != "communication")
    of_weights = {at for at, block in enumerate(step.blocks) if block.category in ("gradients", "communication")}
    for at in reversed(range(len(step.reads))):
        execution = step.executions[at]
        if step.phase_at(at) == "backward" and not (execution.flops or execution.compiled or execution.recomputed):
            results = [one for one in (*step.made_by.get(at, ()), *step.reads[at]) if one in of_weights]
            shapes = {_sorted_shape(step.blocks[one]) for one in results}
            is_copied = any(step.blocks[one].category == "communication" for one in results)
            of_weights.update(one for one in step.reads[at] if is_copied or _sorted_shape(step.blocks[one]) in shapes)
    return found - of_weights


def _sorted_shape(block: Block) -> tuple[str, ...]:
    """A weight's gradient may be computed transposed."""
    return tuple(sorted(map(str, block.value.shape or ()))) if block.value else (str(block.bytes),)
