"""The outcomes of the sweep, as Markdown."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from benchmarks.sweep.agreement import GUESSED
from benchmarks.sweep.checking import STEP_PEAK, Failure, Outcome

_CHECKS = ("opens", "healthy", "traced", "nodes", "findings", "peak", GUESSED, "faults", STEP_PEAK)


def tables(outcomes: list[Outcome]) -> str:
    compiled = (outcome for outcome in outcomes if not (outcome.case.is_steps or outcome.case.is_mutating))
    parts = [
        _table(["architecture", "run", "FX nodes", "fused nodes", *_CHECKS], map(_case_row, compiled)),
        _table(["format", *_CHECKS], _format_rows(outcomes)),
        _table(["whole steps", "compiled", "allocator, bytes", "recorded, bytes", "error"], _step_rows(outcomes)),
        _table(["PyTorch could not write", "graphs", "because"], _refusal_rows(outcomes)),
        _table(["warning on a healthy capture", "count", "runs"], _warning_rows(outcomes)),
        _table(["failure in", "graph", "check", "formats", "detail"], _failure_rows(outcomes)),
    ]
    return "\n\n".join(part for part in parts if part)


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def _scores(outcomes: list[Outcome], format: str | None = None) -> Iterator[str]:
    for check in _CHECKS:
        counts = (each for outcome in outcomes for each in outcome.tried.items())
        tried = sum(count for (name, of), count in counts if name == check and format in (None, of))
        failures = (each for outcome in outcomes for each in outcome.failures)
        failed = sum(each.check == check and format in (None, each.format) for each in failures)
        yield f"**{tried - failed:,} of {tried:,}**" if failed else f"{tried:,}" if tried else ""


def _case_row(outcome: Outcome) -> list[str]:
    graphs = outcome.live.graphs
    sizes = [sum(len(live.nodes) for live in graphs if live.stage == stage) for stage in ("post_grad", "post_fusion")]
    return [outcome.case.model, ", ".join(outcome.case.words), *(f"{size:,}" for size in sizes), *_scores([outcome])]


def _format_rows(outcomes: list[Outcome]) -> Iterator[list[str]]:
    for format in dict.fromkeys(format for outcome in outcomes for _, format in outcome.tried):
        yield [format, *_scores(outcomes, format)]
    yield ["all", *_scores(outcomes)]


def _step_rows(outcomes: list[Outcome]) -> Iterator[list[str]]:
    errors: dict[str, list[float]] = defaultdict(list)
    for outcome in outcomes:
        if (found := outcome.step_peak) and (wanted := outcome.live.allocator_peak):
            way = ", ".join(outcome.case.words[1:])
            errors[way].append(abs(error := found / wanted - 1))
            yield [outcome.case.model, way, f"{wanted:,}", f"{found:,}", f"{error:+.2%}"]
    for way, sizes in errors.items():
        yield [f"all {len(sizes)}", way, "", "", f"median {statistics.median(sizes):.2%}, worst {max(sizes):.2%}"]


def _refusal_rows(outcomes: list[Outcome]) -> Iterator[list[str]]:
    refusals: Counter[tuple[str, str]] = Counter()
    for outcome in outcomes:
        refusals.update(each for live in outcome.live.graphs for each in live.refused.items())
        if outcome.live.export_refused:
            refusals["torch.export", outcome.live.export_refused] += 1
    return ([format, str(count), reason] for (format, reason), count in sorted(refusals.items()))


def _warning_rows(outcomes: list[Outcome]) -> Iterator[list[str]]:
    for rule, count in sum((outcome.warnings for outcome in outcomes), Counter[str]()).items():
        yield [rule, str(count), ", ".join(outcome.case.name for outcome in outcomes if rule in outcome.warnings)]


def _failure_rows(outcomes: list[Outcome]) -> Iterator[list[str]]:
    for outcome in outcomes:
        formats: dict[Failure, list[str]] = defaultdict(list)
        for failure in outcome.failures:
            formats[failure._replace(format="")].append(failure.format)
        for failure, names in formats.items():
            yield [outcome.case.name, failure.graph, failure.check, "; ".join(names), failure.detail[:400]]
