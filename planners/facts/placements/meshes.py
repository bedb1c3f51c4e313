"""Which mesh each value lies on, and whether its placements can be a tensor's on that mesh."""

from collections import Counter
from functools import cached_property
from itertools import accumulate

from fxlens.model import Graph, Mesh, Node, Value
from fxlens.model.placements import parse_placement, placement_fault
from planners.facts.placements.written import subject, written_kind


class Meshes:
    """Finds the mesh of each value.

    A dump gives no mesh, and may mix tensors on a mesh with tensors on one of its slices.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.placed = [
            (node, part)
            for node in graph.nodes
            for value in node.outputs
            for part in (value.items or (value,))
            if part.placements
        ]
        self._widths = Counter(len(value.placements or ()) for _, value in self.placed)

    def of(self, value: Value | None, width: int) -> Mesh | None:
        """Returns the mesh of a value with `width` placements, or None if its sizes are unknown."""
        mesh = (value and value.mesh) or self._graph.mesh
        return mesh if mesh and len(mesh.shape) == width else self._implied.get(width)

    @property
    def main(self) -> Mesh | None:
        recorded = next((value.mesh for _, value in self.placed if value.mesh), None)
        return recorded or self._graph.mesh or self._implied.get(max(self._widths, default=0))

    @cached_property
    def faults(self) -> dict[str, str]:
        """Maps each value whose placements are invalid to the reason."""
        found = {}
        for _, value in self.placed:
            ndim = None if value.shape is None else len(value.shape)
            if fault := placement_fault(value.placements or (), ndim, self._width_due(value)):
                found[value.name] = fault
        return found

    def _width_due(self, value: Value) -> int | None:
        if value.mesh:
            return len(value.mesh.shape)
        given = len(self._graph.mesh.shape) if self._graph.mesh else None
        if len(value.placements or ()) == given or (given is None and len(self._widths) == 1):
            return given
        widths = self._neighbourhoods.get(value.name, Counter())
        if given and (given in widths or len(value.placements or ()) > given):
            return given
        # Tensors that meet only one another may well lie on a slice of the mesh.
        return widths.most_common(1)[0][0] if len(widths) > 1 else None

    @cached_property
    def _neighbourhoods(self) -> dict[str, Counter[int]]:
        """Maps each value to a count of how many placements the DTensors connected with it have."""
        widths = {value.name: len(value.placements or ()) for _, value in self.placed}
        links: dict[str, list[str]] = {name: [] for name in widths}
        for node, value in self.placed:
            for edge in node.reads:
                if edge.value in links:
                    links[value.name].append(edge.value)
                    links[edge.value].append(value.name)
        found: dict[str, Counter[int]] = {}
        for start in widths:
            if start not in found:
                counts = found[start] = Counter()
                reached = [start]
                for name in reached:
                    counts[widths[name]] += 1
                    fresh = [other for other in dict.fromkeys(links[name]) if other not in found]
                    found.update(dict.fromkeys(fresh, counts))
                    reached += fresh
        return found

    @cached_property
    def _implied(self) -> dict[int, Mesh]:
        """Infers a mesh for each number of mesh dimensions.

        `from_local` multiplies a shard's size by the number of ranks, which gives that number away.
        """
        seen: dict[tuple[int, int], set[int]] = {}
        for node, value in self.placed:
            if written_kind(node) == "from_local" and node.kwargs.get("shape") is None:
                for dim, ranks in self._ranks_implied(node, value):
                    seen.setdefault((len(value.placements or ()), dim), set()).add(ranks)
        return {
            width: Mesh(tuple(min(seen[width, dim]) for dim in range(width)))
            for width in self._widths
            if all(len(seen.get((width, dim), ())) == 1 for dim in range(width))
        }

    def _ranks_implied(self, node: Node, value: Value) -> list[tuple[int, int]]:
        local = self._graph.index.values.get(subject(node) or "")
        if not (local and local.shape and value.shape and len(local.shape) == len(value.shape)):
            return []
        dims = [placement.dim if placement else None for placement in map(parse_placement, value.placements or ())]
        found = []
        for mesh_dim, dim in enumerate(dims):
            if dim is not None and dims.count(dim) == 1 and 0 <= dim < len(value.shape):
                whole, part = value.shape[dim], local.shape[dim]
                if isinstance(whole, int) and isinstance(part, int) and 0 < part <= whole and whole % part == 0:
                    found.append((mesh_dim, whole // part))
        return found


def numbered_groups(mesh: Mesh) -> tuple[str, ...]:
    """Returns the names that `init_device_mesh` gives rank 0's groups: it counts from 1, dimension by dimension."""
    return tuple(map(str, accumulate((mesh.size // ranks for ranks in mesh.shape[:-1]), initial=1)))


def same_mesh(first: Mesh, second: Mesh) -> bool:
    """Whether two meshes agree in all that both of them record."""
    pairs = ((first.shape, second.shape), (first.ranks, second.ranks), (first.dim_names, second.dim_names))
    return all(one is None or other is None or one == other for one, other in pairs)
