"""Which buffers make the real memory of a scheduler graph differ from Inductor's estimate."""

from msgspec import Struct

from fxlens.model import Graph
from planners.facts.aliasing import storages
from planners.memory.compiled.buffers import is_nop
from planners.memory.inductor import inductor_estimate
from planners.memory.profile import Block, MemoryProfile, alive_at


class Difference(Struct):
    buffer: str
    real_bytes: int
    inductor_bytes: int
    reason: str


def differences(graph: Graph, profile: MemoryProfile, at: int) -> list[Difference]:
    """Explains the gap between our curve and Inductor's at one node. The parts add up to it, the largest first."""
    real = {block.name: block for block in alive_at(profile.blocks, at)}
    estimated = {block.name: block for block in alive_at(inductor_estimate(graph).blocks, at)}
    allocated = {block.name: block for block in profile.blocks}
    heirs = {block.reuses: block.name for block in profile.blocks if block.reuses}
    found = []
    for name in real | estimated:
        ours, theirs = (blocks[name].size if name in blocks else 0 for blocks in (real, estimated))
        if ours == theirs:
            continue
        if name not in real:
            reason = _why_absent(graph, name, heirs.get(name), name in allocated)
        elif name not in estimated:
            reason = _why_present(graph, real[name], at, heirs.get(name))
        elif real[name].first < 0:
            reason = "Inductor counts the elements that are read of an input, not its storage."
        else:
            reason = "The storage is padded, or was taken over from a larger buffer."
        found.append(Difference(name, ours, theirs, reason))
    return sorted(found, key=lambda entry: -abs(entry.real_bytes - entry.inductor_bytes))


def _why_absent(graph: Graph, name: str, heir: str | None, is_allocated: bool) -> str:
    if (owner := storages(graph).of.get(name, name)) != name:
        return f"It is a view of {owner}, and Inductor counts both."
    if heir:
        return f"{heir} overwrites it in place."
    if is_allocated:
        return "It is freed before Inductor expects."
    if name not in graph.index.producer:
        return "It is a view of a resident input, or is overwritten in place at once."
    return "It is used only inside its kernel, and gets no storage of its own."


def _why_present(graph: Graph, block: Block, at: int, heir: str | None) -> str:
    producer = graph.index.producer.get(block.name)
    if block.name not in graph.index.values:
        return "A kernel allocates this result although nothing reads it."
    if block.name in graph.index.tangents:
        return "Inductor counts no tangent."
    if producer is not None and at < producer:
        if is_nop(graph.nodes[producer]):
            return "A concatenation is allocated with its first slice."
        return f"It is allocated before the C++ call that this node shares with {graph.nodes[producer].name}."
    if block.users and at <= block.users[-1]:
        return "A view of it, or the tuple that it came in, keeps it alive."
    if heir:
        return f"It is dead, and held for {heir} to reuse."
    return "It is freed only after the C++ call that this node shares with its last user."
