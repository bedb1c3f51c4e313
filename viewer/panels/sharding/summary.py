"""The line above the tables: this graph's traffic, and links to the other graphs of its compile."""

from fxlens.sizes import format_bytes
from fxlens.wording import counted
from planners.sharding.figures import ShardingFigures, Transfer
from viewer.graph_titles import graph_title
from viewer.page.context import Context
from viewer.page.tree import Tree, jump, tag

_HALVES = {"forward": "Forward", "backward": "Backward", "joint": "Forward and backward", "inference": "Inference"}
_OTHER = {"forward": "Backward", "backward": "Forward"}


def summary(context: Context, figures: ShardingFigures) -> list[Tree]:
    facts = [f"mesh {figures.mesh}"] if figures.mesh else []
    if total := figures.checked_ops + figures.unchecked_ops:
        facts.append(f"{figures.checked_ops:,} of {counted(total, 'op')} checked")
    parts = [tag("span.soft", " · ".join(facts))] if facts else []
    other = None if figures.other_half is None else _figures(context, figures.other_half)
    if total or figures.transfers or (other and other.transfers):
        parts.append(tag("span", f"{_HALVES.get(figures.half or '', 'This graph')}: {_traffic(figures.transfers)}"))
        parts.append(_other_half(context, figures))
    if figures.placed_graph is not None:
        click = {"type": "graph", "graph": figures.placed_graph}
        parts.append(tag("button.link", "Placements and causes: the Dynamo graph", click=click))
    return parts


def _figures(context: Context, position: int) -> ShardingFigures:
    figures: ShardingFigures = context.document.analysis.graphs[position].figures["sharding"]
    return figures


def _traffic(transfers: list[Transfer]) -> str:
    count = counted(len(transfers), "collective")
    if not (sent := [transfer.sent_bytes for transfer in transfers if transfer.sent_bytes is not None]):
        return count
    return f"{count}, {'' if len(sent) == len(transfers) else 'at least '}{format_bytes(sum(sent))} sent by each rank"


def _other_half(context: Context, figures: ShardingFigures) -> Tree:
    if (name := _OTHER.get(figures.half or "")) is None:
        return None
    if (position := figures.other_half) is None:
        return tag("span.soft", f"{name}: not counted")
    transfers = _figures(context, position).transfers
    click = {"type": "graph", "graph": position}
    if transfers:
        click = jump(transfers[0].node, position) | {"subgraph": list(transfers[0].subgraph)}
    title = graph_title(context.document.bundle, position)
    return tag("button.link", f"{name}: {_traffic(transfers)}", click=click, title=title)
