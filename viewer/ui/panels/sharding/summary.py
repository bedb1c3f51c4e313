"""The line above the tables: this graph's traffic, and links to the other graphs of its compile."""

from fxlens.model.sizes import format_bytes
from fxlens.wording import counted
from planners.sharding.results import ShardingResults, Transfer
from viewer.text.graph_titles import graph_title
from viewer.ui.kit.context import Context
from viewer.ui.kit.tree import Tree, jump, tag

_PHASES = {"forward": "Forward", "backward": "Backward", "joint": "Forward and backward", "inference": "Inference"}
_OTHER_PHASE = {"forward": "Backward", "backward": "Forward"}


def summary(context: Context, details: ShardingResults) -> list[Tree]:
    facts = [f"mesh {details.mesh}"] if details.mesh else []
    if total := details.checked_ops + details.unchecked_ops:
        facts.append(f"{details.checked_ops:,} of {counted(total, 'op')} checked")
    parts = [tag("span.soft", " · ".join(facts))] if facts else []
    other = None if details.other_phase is None else _results(context, details.other_phase)
    if total or details.transfers or (other and other.transfers):
        parts.append(tag("span", f"{_PHASES.get(details.phase or '', 'This graph')}: {_traffic(details.transfers)}"))
        parts.append(_other_phase(context, details))
    if details.comparison or (details.checked_ops and details.transfers):
        parts.append(_basis(details))
    if details.placed_graph is not None:
        click = {"type": "graph", "graph": details.placed_graph}
        parts.append(tag("button.link", "Placements and causes: the Dynamo graph", click=click))
    return parts


def _basis(details: ShardingResults) -> Tree:
    if (found := details.comparison) is None:
        return tag("span.soft", "predicted", title="From the placements. The AOT graph shows what really runs.")
    changes = [f"{count:,} {how}" for count, how in ((found.refuted, "removed"), (found.unforeseen, "added")) if count]
    text = f"Corrected by the AOT graph: {', '.join(changes)}" if changes else "The AOT graph agrees"
    return tag("button.link", text, click={"type": "graph", "graph": found.graph})


def _results(context: Context, position: int) -> ShardingResults:
    details: ShardingResults = context.document.analysis.graphs[position].details["sharding"]
    return details


def _traffic(transfers: list[Transfer]) -> str:
    count = counted(len(transfers), "collective")
    if not (sent := [transfer.sent_bytes for transfer in transfers if transfer.sent_bytes is not None]):
        return count
    return f"{count}, {'' if len(sent) == len(transfers) else 'at least '}{format_bytes(sum(sent))} sent by each rank"


def _other_phase(context: Context, details: ShardingResults) -> Tree:
    if (name := _OTHER_PHASE.get(details.phase or "")) is None:
        return None
    if (position := details.other_phase) is None:
        return tag("span.soft", f"{name}: not counted")
    transfers = _results(context, position).transfers
    click = {"type": "graph", "graph": position}
    if transfers:
        click = jump(transfers[0].node, position) | {"subgraph": list(transfers[0].subgraph)}
    title = graph_title(context.document.bundle, position)
    return tag("button.link", f"{name}: {_traffic(transfers)}", click=click, title=title)
