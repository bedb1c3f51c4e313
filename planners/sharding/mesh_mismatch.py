from collections.abc import Iterator

from fxlens.model import Mesh
from fxlens.ops import effects, op_name
from fxlens.ops.groups import SHAPE_SECOND
from planners.facts.placements.meshes import same_mesh
from planners.facts.placements.verdicts import Propagation
from planners.findings import Finding, Severity, rule


@rule("mesh-mismatch", Severity.ERROR, order=2)
def mesh_mismatch(propagation: Propagation) -> Iterator[Finding]:
    """An op takes DTensors that lie on different meshes. Only a file that records each tensor's mesh can show it.

    Why it matters: DTensor cannot move data between meshes, so the op raises.

    Fix: build both tensors on one mesh. To cross over, take to_local() and wrap it with from_local() on the other.
    """
    meshes = {value.name: value.mesh for _, value in propagation.meshes.placed if value.mesh}
    if len(set(meshes.values())) < 2:
        return
    for node in propagation.graph.nodes:
        operands = {edge.value: meshes[edge.value] for edge in node.reads if edge.value in meshes}
        names = list(operands)
        odd = next((name for name in names[1:] if not same_mesh(operands[name], operands[names[0]])), None)
        if odd and effects(node) and not _may_mix_meshes(op_name(node)):
            yield Finding.at(
                [node.name],
                f"{node.name} takes {names[0]} and {odd}, which lie on different meshes.",
                [f"{name} lies on {_described(mesh)}." for name, mesh in operands.items()],
                f"Put {odd} on the mesh of {names[0]}.",
                [propagation.edge(name, node.name, str(mesh)) for name, mesh in operands.items()],
            )


def _may_mix_meshes(name: str) -> bool:
    """An optimizer's list op takes each tensor on its own mesh, and `x.type_as(y)` never hands `y` to DTensor."""
    return name.startswith(("_foreach", "_fused", "_amp_foreach")) or name in SHAPE_SECOND


def _described(mesh: Mesh) -> str:
    if not mesh.ranks:
        return str(mesh)
    return f"{mesh}, ranks {', '.join(map(str, mesh.ranks[:8]))}{', …' if len(mesh.ranks) > 8 else ''}"
