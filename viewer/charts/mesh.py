"""A small picture of how a tensor lies on its mesh: one cell for each rank, saying what that rank holds."""

from collections.abc import Mapping
from html import escape
from itertools import product

from fxlens.model import Mesh, Value
from fxlens.model.placements import Placement, concrete_shape, parse_placement, placement_fault

_FILLS = ("#cfe3f7", "#fbdcc0", "#d3ebcd", "#e6d7f2", "#f7d2d7", "#f3ecb9", "#c9ebe8", "#e0e0e0")
_MOST_COLUMNS, _MOST_ROWS = 4, 4
_CELL, _LINE, _GAP, _CAPTION = 66, 13, 3, 16
_TEXT = 'font-family="sans-serif" font-size="10.5"'


def mesh_svg(value: Value, placements: tuple[str, ...], mesh: Mesh, dims: Mapping[str, int]) -> str | None:
    """Draws which rank holds which part of a tensor.

    The last mesh dimension runs across. Ranks that hold the same data share a colour; a partial is dashed.
    """
    parsed = [placement for placement in map(parse_placement, placements) if placement]
    if value.shape is None or len(parsed) < len(placements):
        return None
    if placement_fault(placements, len(value.shape), len(mesh.shape)):
        return None
    parsed = [one if one.dim is None else one._replace(dim=one.dim % len(value.shape)) for one in parsed]
    rows = mesh.size // mesh.shape[-1]
    shown_rows, shown_columns = _some(rows, _MOST_ROWS), _some(mesh.shape[-1], _MOST_COLUMNS)
    shape, fills, cells = concrete_shape(value, dims), dict[tuple[int, ...], str](), []
    is_partial = any(one.is_partial for one in parsed)
    height = 0
    for (y, row), (x, column) in product(enumerate(shown_rows), enumerate(shown_columns)):
        at = row * mesh.shape[-1] + column
        coordinate = _coordinate(at, mesh.shape)
        lines = [f"rank {mesh.ranks[at] if mesh.ranks and at < len(mesh.ranks) else at}"]
        lines += _holdings(parsed, coordinate, mesh, shape) or ["all of it"]
        data = tuple(index for index, one in zip(coordinate, parsed, strict=True) if one.dim is not None)
        fill = fills.setdefault(data, _FILLS[len(fills) % len(_FILLS)])
        height = len(lines) * _LINE + 7
        cells.append(_cell(1 + x * (_CELL + _GAP), _CAPTION + y * (height + _GAP), height, fill, is_partial, lines))
    caption = " · ".join(f"{mesh.dim_name(dim)[:12]}={mesh.shape[dim]}: {one}" for dim, one in enumerate(parsed))
    if (shown := len(shown_rows) * len(shown_columns)) < mesh.size:
        caption += f" ({shown} of {mesh.size} ranks)"
    width = max(len(shown_columns) * (_CELL + _GAP), 6 * len(caption))
    total = _CAPTION + len(shown_rows) * (height + _GAP)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{total}" viewBox="0 0 {width} {total}">'
        f'<text x="1" y="11" fill="#808495" {_TEXT}>{escape(caption)}</text>{"".join(cells)}</svg>'
    )


def _some(number: int, most: int) -> list[int]:
    """Picks the first few indices and the last, which is the one that an uneven split leaves short."""
    return list(range(number)) if number <= most else [*range(most - 1), number - 1]


def _coordinate(flat: int, shape: tuple[int, ...]) -> list[int]:
    coordinate = []
    for size in reversed(shape):
        flat, index = divmod(flat, size)
        coordinate.append(index)
    return coordinate[::-1]


def _holdings(parsed: list[Placement], coordinate: list[int], mesh: Mesh, shape: tuple[int, ...] | None) -> list[str]:
    lines = []
    for axis in sorted({one.dim for one in parsed if one.dim is not None}):
        cuts = sorted((one.order or 0, dim, one) for dim, one in enumerate(parsed) if one.dim == axis)
        start, size, part, parts = 0, shape[axis] if shape else 0, 0, 1
        for _, dim, _ in cuts:
            piece = -(-size // mesh.shape[dim])
            skipped = min(size, piece * coordinate[dim])
            start, size = start + skipped, min(piece, size - skipped)
            part, parts = part * mesh.shape[dim] + coordinate[dim], parts * mesh.shape[dim]
        if shape is None or any(one.kind == "strided" for _, _, one in cuts):
            lines.append(f"d{axis} {part + 1} of {parts}")
        else:
            lines.append(f"d{axis} {start}:{start + size}" if size else f"d{axis} empty")
    return lines + ["one term"] * any(one.is_partial for one in parsed)


def _cell(x: int, y: int, height: int, fill: str, dashed: bool, lines: list[str]) -> str:
    dashes = ' stroke-dasharray="3 2"' if dashed else ""
    box = f'<rect x="{x}" y="{y}" width="{_CELL}" height="{height}" rx="3" fill="{fill}" stroke="#6b7280"{dashes}/>'
    squeeze = f' textLength="{_CELL - 6}" lengthAdjust="spacingAndGlyphs"'
    return box + "".join(
        f'<text x="{x + _CELL / 2}" y="{y + (at + 1) * _LINE}" text-anchor="middle" fill="#1f2937" {_TEXT}'
        f"{squeeze if len(line) > 11 else ''}>{escape(line)}</text>"
        for at, line in enumerate(lines)
    )
