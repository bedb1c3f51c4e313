"""`activation_memory_budget`: the partitioner saves only that share of a compiled graph's activations."""

from collections import defaultdict

from msgspec.structs import replace

from planners.memory.runs.holders import pattern_of
from planners.tools.plan.step import END, OWN, Block, CannotPredict, Effect, Step, parents


def with_memory_budget(step: Step, blocks: list[Block], share: float) -> Effect:
    """What is no longer saved is made again in backward, one layer at a time."""
    groups: dict[tuple[int, str], list[int]] = defaultdict(list)
    for forward, backward in step.backward_of.items():
        if step.executions[forward].compiled:
            for at in step.made_by.get(forward, ()):
                is_result = any(forward < node < backward[0] for node in step.readers.get(at, ()))
                if not is_result and backward[0] <= blocks[at].dies < backward[-1] + 1:
                    groups[forward, _layer(blocks[at].module or "")].append(at)
    if not groups:
        raise CannotPredict("The run has no compiled graph that saves activations for its backward graph.")
    changed = list(blocks)
    for (forward, _), members in groups.items():
        first = min(blocks[at].dies for at in members)
        again = max(step.backward_of[forward][0] + OWN / 2, first - 1e-9)
        if len({key for key in groups if key[0] == forward}) == 1:
            again = step.backward_of[forward][0] + OWN / 2
        for at in members:
            block = blocks[at]
            kept = int(block.bytes * share)
            changed[at] = replace(block, bytes=kept)
            changed.append(replace(block, bytes=block.bytes - kept, born=again))
    for forward in {forward for forward, _ in groups}:  # Forward still holds one layer's tensors at a time.
        largest = max(sum(blocks[at].bytes for at in members) for key, members in groups.items() if key[0] == forward)
        changed.append(Block(int(largest * (1 - share) / 2), forward + 0.8, forward + END, "temporaries"))
    lines = [f"torch._functorch.config.activation_memory_budget = {share:g}  # Before the first compiled call."]
    estimate = "the partitioner chooses which tensors to save, and the compiler when to make the others again"
    return Effect(changed, ["import torch._functorch.config", *lines], None, estimate)


def _layer(module: str) -> str:
    return next((path for path in (*parents(module), module) if pattern_of(path).endswith("*")), "")
