"""FSDP2: weights, gradients and optimizer state sharded over some ranks, each of which keeps its batch."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from fxlens.ops.kinds import is_eager_distributed, kind_of
from planners.tools.plan.step import END, FOREVER, Block, CannotPredict, Effect, Step, for_each_module, parents

_SHARDED = ("parameters", "gradients", "optimizer")


def ranks_now(step: Step) -> int:
    """Over how many ranks FSDP shards the weights."""
    sizes = Counter(
        execution.communication.group_size
        for node, execution in zip(step.graph.nodes, step.executions, strict=True)
        if execution.communication
        and is_eager_distributed(node.target)
        and kind_of(node.target).collective == "all-gather"
    )
    return (sizes.most_common(1)[0][0] or 1) if sizes and step.is_fully_sharded else 1


def sharded(step: Step, blocks: list[Block], ranks: int) -> Effect:
    now = ranks_now(step)
    if ranks <= now:
        state = f"are sharded over {now:,} ranks already" if now > 1 else "are on one rank now"
        raise CannotPredict(f"The weights {state}, so name more ranks than that.")
    built = max((span.stop for span in step.spans("setup")), default=0)

    def shard(block: Block) -> Block:
        is_sharded = block.category in _SHARDED or step.phase_at(block.born) == "optimizer"
        if now > 1 and step.phase_at(block.dies) in ("setup", "backward"):
            is_sharded = False  # It is a whole weight before it is sharded, or a whole gradient before it is reduced.
        return replace(block, bytes=_shard_bytes(block, ranks, now)) if is_sharded else block

    changed = [shard(block) for block in blocks]
    note = "Each rank keeps its batch, so the global batch grows with the ranks."
    if now > 1:
        lines = [f"# Start the job so that the mesh which fully_shard is given has {ranks} ranks in place of {now}."]
        return Effect(changed, lines, 0, "the padding of uneven shards is left out", [note])
    if not step.layers:
        raise CannotPredict("The run shows no calls of repeated layers, which FSDP would gather one at a time.")
    for at, block in enumerate(blocks):
        if block.category == "parameters" and block.born < built:  # The whole model is built before it is sharded.
            changed.append(replace(block, bytes=max(block.bytes - changed[at].bytes, 0), dies=built - 1 + END))
        elif block.category == "communication" and block.dies == FOREVER:  # DDP's buckets.
            changed[at] = replace(block, bytes=0)
    changed += _gathered(step, blocks, ranks)
    lines = [
        f"# Start {ranks} ranks with torchrun. This goes before the optimizer is made, and replaces DDP.",
        "from torch.distributed.fsdp import fully_shard",
        *for_each_module(map(step.path_in_model, step.layers), "fully_shard(module)"),
        "fully_shard(model)",
    ]
    return Effect(changed, lines, 0, "FSDP's buffers follow its default schedule, and were not recorded", [note])


def _shard_bytes(block: Block, ranks: int, now: int = 1) -> int:
    """FSDP cuts the first dimension, and pads it to a multiple of the ranks."""
    rows = block.value.shape[0] if block.value and block.value.shape else None
    if now == 1 and block.category in ("parameters", "optimizer") and isinstance(rows, int) and rows:
        return block.bytes // rows * -(-rows // ranks)
    return -(-block.bytes * now // ranks)


def _gathered(step: Step, blocks: list[Block], ranks: int) -> list[Block]:
    """The whole weights and gradients that exist while a layer runs, and the buffers of its collectives."""
    layers = set(step.layers)

    def unit_of(block: Block) -> str:
        return next((path for path in (*parents(block.module or ""), block.module or "") if path in layers), "")

    weights: Counter[str] = Counter()
    unpadded: Counter[str] = Counter()
    gradients: dict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        if block.category == "parameters":
            weights[unit_of(block)] += _shard_bytes(block, ranks) * ranks
            unpadded[unit_of(block)] += block.bytes
        elif block.category == "gradients":
            gradients[unit_of(block)].append(block)
    added: list[Block] = []

    def hold(size: int, start: float, stop: float) -> None:
        added.append(Block(size, start, stop, "communication"))

    def reduce(unit: str, start: int, stop: int, until: int) -> None:
        made = [block for block in gradients[unit] if start <= block.born < stop + 1]
        for block in made:
            hold(block.bytes, block.born, stop + END)
        padded = sum(block.bytes for block in made) * weights[unit] // max(unpadded[unit], 1)
        hold(padded, stop + 0.8, until + 0.8 if until > stop else stop + END)

    calls = sorted((call for path in step.layers for call in step.calls[path]), key=lambda call: call.start)
    for span in step.spans("backward"):
        passes = []
        for call in calls:
            nodes = [node for at in range(call.start, call.stop) for node in step.backward_of.get(at, ())]
            if nodes and span.start <= min(nodes) < span.stop:
                passes.append((call, min(nodes), max(nodes)))
        if not passes:
            continue
        first = passes[0][0].start
        begins = max((call.start for call in step.calls.get("", ()) if call.start <= first), default=first)
        hold(weights[""], begins, span.stop - 1 + 0.8)  # The outermost module's weights stay gathered.
        hold(weights[""], begins, first + 0.1)
        reduce("", span.start, span.stop - 1, span.stop - 1)
        # The last layer is fetched as soon as backward reaches the model.
        inside = (
            at
            for at in range(span.start, span.stop)
            if step.executions[step.executions[at].forward or at].call is not None
        )
        hold(weights[passes[-1][0].module], next(inside, span.start), passes[-1][1] + 0.1)
        for at, (call, start, stop) in enumerate(passes):
            size = weights[call.module]
            hold(size, call.start, call.stop - 1 + END)
            hold(size, call.start, passes[at + 1][0].start + 0.1 if at + 1 < len(passes) else call.stop)
            hold(size, start, stop + 0.8)
            if at:  # The next layer of backward is fetched meanwhile.
                hold(weights[passes[at - 1][0].module], start + 0.1, passes[at - 1][1] + 0.1)
            reduce(call.module, start, stop, passes[at - 1][2] if at else span.stop - 1)
    return added
