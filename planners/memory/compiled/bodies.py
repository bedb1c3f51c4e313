"""What invoke_subgraph, cond and while_loop need while they run their bodies."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from fxlens.model import Graph, Node, references
from fxlens.model.walks import body_operands
from fxlens.ops.groups import BODY_KERNELS
from planners.memory.compiled.buffers import BufferPlan
from planners.memory.ledger import Ledger
from planners.memory.profile import Block, curve_of

BodyLedger = Callable[[Graph, frozenset[str]], Ledger]
"""Lists the storages of a body that frees the named inputs, and leaves the others to its caller."""


class _Need(NamedTuple):
    peak: int
    ledger: Ledger


def add_bodies(graph: Graph, plan: BufferPlan, ledger: Ledger, ledger_of: BodyLedger) -> None:
    """Adds a block for what each call needs beyond its results. Of a cond's branches, the larger counts."""
    calls = [(at, node, kernel) for at, node in enumerate(graph.nodes) if (kernel := _body_kernel(node))]
    if not calls:
        return
    blocks = {block.name: block for block in ledger.blocks}
    # Captures that were made before nodes named their bodies have the last one's name in the wrapper.
    called = {step.name: [step.kernel] for step in graph.wrapper if step.kernel in graph.subgraphs}
    needs: dict[tuple[str, frozenset[str]], _Need] = {}

    def need(key: str, freed: frozenset[str]) -> int:
        if (key, freed) not in needs:
            inner = ledger_of(graph.subgraphs[key], freed)
            needs[key, freed] = _Need(max(curve_of(inner.blocks, len(graph.subgraphs[key].nodes)), default=0), inner)
        return needs[key, freed].peak

    for at, node, kernel in calls:
        keys = node.bodies or (called.get(node.outputs[0].name, []) if kernel == "InvokeSubgraph" else [])
        if not keys or not all(key in graph.subgraphs for key in keys):
            ledger.unknown.append(f"what {node.name} allocates in its body")
            continue
        results = sum(blocks[name].size for name in plan.results.get(node.outputs[0].name, ()) if name in blocks)
        if kernel == "WhileLoop":
            # The results of one iteration stay alive during the next, and so does what the loop started with.
            inside = max(need(key, frozenset()) for key in keys)
        else:
            handed = _handed_over(graph.subgraphs[keys[0]], node, at, plan, blocks)
            held = sum(block.size for block in handed.values())
            # Inductor deletes the arguments in the first branch only.
            inside = max([need(keys[0], frozenset(handed)), *(held + need(key, frozenset()) for key in keys[1:])])
            inside -= results
            for block in handed.values():
                block.last = at - 1
        if inside > 0:
            device = next(
                (blocks[name].device for name in plan.results.get(node.outputs[0].name, ()) if name in blocks), None
            )
            ledger.blocks.append(Block(f"{node.name} (inside)", inside, at, at, [at], device=device))
    ledger.blocks = [block for block in ledger.blocks if block.last >= max(block.first, 0)]
    _report(ledger, {key: found.ledger for (key, _), found in needs.items()})


def _body_kernel(node: Node) -> str | None:
    facts = node.outputs[0].buffer if node.outputs else None
    return next((name for name in (facts.type, node.target) if name in BODY_KERNELS), None) if facts else None


def _handed_over(body: Graph, call: Node, at: int, plan: BufferPlan, blocks: dict[str, Block]) -> dict[str, Block]:
    """Returns the storages that the caller lets go of, which the body frees after their last use, by its names."""
    given = [plan.of.get(name, name) for name in references(call.args)]
    inputs = body_operands(body)
    if len(given) != len(inputs):
        return {}
    times = Counter(given)
    return {
        name: block
        for name, storage in zip(inputs, given, strict=True)
        if times[storage] == 1 and (block := blocks.get(storage)) and block.last == at and not block.kept
    }


def _report(ledger: Ledger, bodies: dict[str, Ledger]) -> None:
    for key, inner in bodies.items():
        ledger.unknown += [f"{name} in {key}" for name in inner.unknown]
        ledger.sizer.missing_symbols |= inner.sizer.missing_symbols
        ledger.notes += [note for note in inner.notes if note not in ledger.notes]
    if ledger.basis == "wrapper" and any(inner.basis != "wrapper" for inner in bodies.values()):
        ledger.notes.append("What the subgraphs allocate is predicted, as their generated code is not in the file.")
