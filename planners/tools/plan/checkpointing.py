"""What `torch.utils.checkpoint` with `use_reentrant=False` does to a recorded step.

A checkpointed call keeps its arguments, and drops what its ops saved. When backward first needs a saved tensor, the
call runs again, but only as far as the last op that saves one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec.structs import replace

from fxlens.model.runs import ModuleCall
from fxlens.ops import op_key
from fxlens.ops.kinds import is_functional_distributed
from fxlens.wording import listed
from planners.tools.plan.step import END, OWN, Block, CannotPredict, Effect, Step, for_each_module, parents

RNG_STATE_BYTES = 5056
"""The CPU generator's state, which each call keeps, and of which its second run takes one more copy."""


@dataclass
class Checkpoint:
    """What checkpointing one module changes, over all of its calls."""

    freed_at: dict[int, float] = field(default_factory=dict)
    """The blocks that die sooner."""
    kept_until: dict[int, float] = field(default_factory=dict)
    """The blocks of the module's arguments, which are kept for the recomputation."""
    added: list[Block] = field(default_factory=list)
    flops: int = 0
    """Recomputed in one step."""
    obstacle: str | None = None
    """Why the module must not be checkpointed, as what follows its name in a sentence."""
    updates_statistics: bool = False
    estimate: str | None = None


class Checkpointer:
    def __init__(self, step: Step, blocks: list[Block]) -> None:
        self.step, self.blocks = step, blocks
        self._known: dict[str, Checkpoint] = {}
        self._savers = {at for at, nodes in step.backward_of.items() if self._saves(at, nodes)}
        calls = step.run.module_calls
        self._extended = {(call.parent, call.type, *call.inputs[:-1]) for call in calls if len(call.inputs) > 1}
        """In a DenseNet, each layer is given the list of the layer before it, with one more tensor."""

    def of(self, module: str) -> Checkpoint:
        if module not in self._known:
            self._known[module] = found = Checkpoint()
            for call in self.step.calls[module]:
                self._add_call(found, call)
        return self._known[module]

    def candidates(self) -> list[str]:
        """The modules that are safe to checkpoint, and that would then drop something."""
        return [path for path in self.step.calls if path and not (one := self.of(path)).obstacle and one.freed_at]

    def applied(self, modules: Iterable[str]) -> list[Block]:
        """No module may lie inside another."""
        blocks, chosen = list(self.blocks), [self.of(module) for module in modules]
        for one in chosen:
            for at, time in one.freed_at.items():
                blocks[at] = replace(blocks[at], dies=time)
        for one in chosen:
            for at, time in one.kept_until.items():
                if time > blocks[at].dies:
                    blocks[at] = replace(blocks[at], dies=time, category="activations")
            blocks += one.added
        return blocks

    def effect(self, modules: Sequence[str]) -> Effect:
        chosen = [self.of(module) for module in modules]
        for module, one in zip(modules, chosen, strict=True):
            if one.obstacle:
                raise CannotPredict(f"{module} {one.obstacle}.")
        lines = [
            "from functools import partial",
            "from torch.utils.checkpoint import checkpoint",
            *for_each_module(
                map(self.step.path_in_model, modules),
                "module.forward = partial(checkpoint, module.forward, use_reentrant=False)",
            ),
        ]
        if self.step.model_type.startswith("transformers."):
            lines.append("model.config.use_cache = False  # A second run would add to the cache again.")
        notes = []
        if twice := [module for module, one in zip(modules, chosen, strict=True) if one.updates_statistics]:
            notes.append(f"Batch norm in {listed(twice, 3)} would update its running statistics twice in each step.")
        estimate = next((one.estimate for one in chosen if one.estimate), None)
        return Effect(self.applied(modules), lines, sum(one.flops for one in chosen), estimate, notes)

    def _saves(self, forward: int, nodes: list[int]) -> bool:
        """Whether an op's backward uses or frees a tensor that was there when the op had run."""
        step = self.step
        if any(step.blocks[block].born < forward + 1 for at in nodes for block in self._used_by(at)):
            return True
        around = (*step.reads[forward], *step.made_by.get(forward, ()))
        return any(nodes[0] <= step.blocks[block].dies < nodes[-1] + 1 for block in around)

    def _used_by(self, node: int) -> list[int]:
        """A gradient that is being added to is older than the op, but the op did not save it."""
        step = self.step
        return [at for at in step.reads[node] if step.blocks[at].category not in ("gradients", "communication")]

    def _add_call(self, found: Checkpoint, call: ModuleCall) -> None:
        step, blocks = self.step, self.blocks
        inside = range(call.start, call.stop)
        savers = [at for at in inside if at in self._savers]
        backward = {node for at in inside for node in step.backward_of.get(at, ())}
        if any(step.executions[blocks[block].node].recomputed for at in backward for block in step.reads[at]):
            found.obstacle = "is checkpointed already, in whole or in part"
        needed = min((step.backward_of[at][0] for at in savers), default=call.stop)
        given = [at for storage in call.inputs if (at := step.block_of(storage, call.start)) is not None]
        if any(step.writes(at, call.start, needed) for at in given):
            found.obstacle = "cannot run again, because one of its arguments is overwritten in place"
        if (call.parent, call.type, *call.inputs) in self._extended:
            found.obstacle = "seems to be given a list that grows afterwards, which its second run would see"
        if not savers or found.obstacle:
            return
        released = max(step.backward_of[at][-1] for at in savers) + END
        made = [at for at in step.made_in(call.start, call.stop) if self._is_made_again(at)]
        saved = {}
        for at in made:
            uses = [node for node in step.readers.get(at, ()) if node in backward]
            dies = blocks[at].dies
            if dies < released + 1 and math.floor(dies) in backward:
                saved[at] = dies
                found.freed_at[at] = min(self._death_without(at, call, backward, needed), dies)
            elif uses:
                saved[at] = self._end_of_use(uses[-1])
        found.kept_until |= {at: max(released, found.kept_until.get(at, 0)) for at in given}
        # An op saves its arguments before it runs, and its results after.
        stop = max([savers[-1], *(blocks[at].node + 1 for at in saved)])
        scratch = [block for at in inside for block in step.scratch.get(at, ())]
        found.added += self._second_run(call.start, stop, needed, made + scratch, saved)
        if step.device == "cpu":
            found.added.append(Block(RNG_STATE_BYTES, call.start, released, "other", call.module))
            found.added.append(Block(RNG_STATE_BYTES, needed, needed + OWN, "other", call.module))
        again = range(call.start, stop)
        if step.in_last_step(call.start):
            found.flops += sum(step.executions[at].flops or 0 for at in again)
        found.updates_statistics |= any(_updates_statistics(step, at) for at in again)
        if any(step.executions[at].compiled for at in inside):
            found.estimate = "the compiler decides anew what to save and fuse in a checkpointed module"

    def _is_made_again(self, at: int) -> bool:
        """FSDP gathers weights in hooks, which are outside `forward`."""
        block = self.blocks[at]
        if block.category == "communication":
            return is_functional_distributed(self.step.graph.nodes[block.node].target)
        return bool(block.bytes) and block.category in ("activations", "temporaries")

    def _second_run(self, start: int, stop: int, needed: int, made: list[int], saved: dict[int, float]) -> list[Block]:
        def squeezed(time: float) -> float:
            return needed + 0.8 * OWN * (min(time, stop) - start) / max(stop - start, 1)

        copies = []
        for at in made:
            if (block := self.blocks[at]).born < stop:
                dies = saved.get(at) or squeezed(block.dies)
                copies.append(replace(block, born=squeezed(block.born), dies=dies, category="activations"))
        return copies

    def _end_of_use(self, node: int) -> float:
        """When autograd lets go of a saved tensor that this backward node reads."""
        forward = self.step.executions[node].forward
        return (node if forward is None else self.step.backward_of[forward][-1]) + END

    def _death_without(self, block: int, call: ModuleCall, backward: set[int], needed: int) -> float:
        """When a block dies if the call's ops do not save it. A variable may hold it until its function returns."""
        step = self.step
        maker = step.blocks[block].node
        readers = [node for node in step.readers.get(block, ()) if node not in backward]
        if self._is_cast_weight(maker):  # Autocast caches it until the context ends.
            span = step.span_at(maker)
            return (span.stop if span else needed) - 1 + END
        last = max(readers, default=maker)
        if step.phase_at(last) == "backward":
            return self._end_of_use(last)
        around = list(step.calls_around(last))
        if last < call.stop:
            holder = next((one for one in around if one.start <= maker), call)
            return min(holder.stop, call.stop) - 1 + END
        given_to = [one for one in around if one.start > maker]
        return (given_to[-1].stop - 1 if given_to else last) + END

    def _is_cast_weight(self, node: int) -> bool:
        step = self.step
        is_cast = op_key(step.graph.nodes[node].target) == "aten._to_copy" and node in step.backward_of
        return is_cast and any(step.blocks[at].category == "parameters" for at in step.reads[node])


def _updates_statistics(step: Step, at: int) -> bool:
    node = step.graph.nodes[at]
    return "batch_norm" in node.target and len(node.args) > 5 and node.args[3] is not None and node.args[5] is True


def matching(step: Step, globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the modules that the globs name, and apart from those the ones that lie inside another of them."""
    found: set[str] = set()
    for glob in globs:
        if not (matches := modules_matching(step, glob)):
            raise CannotPredict(_no_match(step, glob))
        found.update(matches)
    ordered = [path for path in step.calls if path in found]
    inner = [path for path in ordered if not found.isdisjoint(parents(path))]
    return [path for path in ordered if path not in inner], inner


def modules_matching(step: Step, glob: str) -> list[str]:
    """A `*` matches no dot."""
    words = glob.split(".")
    alike = (path for path in step.calls if path and path.count(".") + 1 == len(words))
    return [path for path in alike if all(map(fnmatchcase, path.split("."), words))]


def _no_match(step: Step, glob: str) -> str:
    text = f"No module that the run called matches {glob!r}."
    if step.is_compiled:
        text += " Calls inside compiled code are not recorded: try --activation-memory-budget, or record it uncompiled."
    examples = step.layers or [path for path in step.calls if path]
    return f"{text} It called {listed(examples, 4)}." if examples else text
