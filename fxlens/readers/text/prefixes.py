"""What loggers, launchers and CI systems put before each line."""

import re
import string
from itertools import islice

_COMPILE_ID = r"(?:!\d+(?:/\d+/\d+)?|[\d-]+/[\d-]+)(?:_\d+)?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_TIME = rf"(?:(?:\d{{4}}[-/])?\d\d[-/]\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = "(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"

TORCH_PREFIX = re.compile(
    rf"[VDIWEC]\d{{4}} {_CLOCK} +(?P<process>\d+) (?P<place>[^\]\n]{{1,400}}:\d+)\]"
    rf"(?: \[(?P<compile_id>{_COMPILE_ID})\])?(?: \[__(?P<artifact>\w+)\])?(?: |$|(?=\t))"
)
"""Matches PyTorch's own prefix, which is on every line of a message."""

OLD_TORCH_PREFIX = re.compile(
    rf"\[{_TIME}\](?P<process>)(?: \[(?P<compile_id>{_COMPILE_ID})\])? "
    rf"(?P<place>torch\.[\w.]{{1,200}}?)(?:\.__(?P<artifact>\w+))?: \[{_LEVEL}\](?: |$)"
)
BARE_TORCH_PREFIX = re.compile(
    rf"(?P<process>)(?P<place>)(?:\[(?P<compile_id>{_COMPILE_ID})\] )?\[__(?P<artifact>\w+)\](?: |$)"
)
"""Matches what people leave of PyTorch's prefix when they trim a log for a bug report."""

_LAUNCHER_PREFIXES = (
    r"\[(?:rank|default)\d+\]:",  # torch.distributed, torchrun
    r"\[\d+,\d+\]<std(?:out|err)>:",  # mpirun
    r"\([\w.:-]{0,80}(?: rank=\d+)? ?pid=\d+[^)\n]{0,80}\)(?: |$)",  # Ray, vLLM
    rf"{_LEVEL} {_TIME} \[?[\w./]{{1,200}}:\d+\](?: |$)",  # vLLM
    rf"\[{_TIME}\](?! (?:\[{_COMPILE_ID}\] )?torch\.)(?: |$)",  # Jenkins, Buildkite
    rf"{_TIME}(?: std(?:out|err) [FP])?(?: |$)",  # GitHub Actions, Kubernetes
)
_KNOWN = "|".join(_LAUNCHER_PREFIXES)
_TIMES = re.compile(_TIME)
_RANK = re.compile(r"(?:\[rank|\brank[= ])(\d{1,7})\b|\[\d+,(\d{1,7})\]<", re.IGNORECASE)
_WORKER = re.compile(r"(?<![A-Za-z0-9])(?:TP|DP|PP)(\d{1,7})(?![A-Za-z0-9])")
"""How vLLM and SGLang name a worker, as in `Worker_TP1`."""
_PROCESS = re.compile(r"\[[A-Za-z][\w./:-]*+\]|\([^()]*pid=[^()]*+\)|[A-Za-z][A-Za-z_.-]*+\d[\w.-]*+ *+[|:]")
"""Matches the name of a pod, a Ray actor, a container or a host, but not a counter or a progress bar."""

# Each of these stands at the start of a line of some format, so whatever comes before it is a prefix.
_LANDMARKS = ("def forward(", "graph():", ".unmet_dependencies =", "def call(", '"nodes":')
_NAME_LETTERS = string.ascii_letters + string.digits + "_"
_MOST_LANDMARKS = 256
_MOST_LEARNED = 32
_LONGEST_PREFIX = 300


def launcher_pattern(text: str) -> re.Pattern[str] | None:
    """Returns a pattern for the line prefixes of `text` that are not PyTorch's own, or None if there are none."""
    learned = _learned(text)
    start = rf"(?:{_KNOWN}|[VDIWEC]\d{{4}} \d\d:|\[{_TIME}\] |(?:\[{_COMPILE_ID}\] )?\[__\w+\] )"
    if not (learned or re.match(start, text) or re.search(rf"\n(?![ \n]){start}", text) or "] [__" in text):
        return None
    first = f"(?:{'|'.join(learned)})?" if learned else ""
    return re.compile(rf"{first}(?:{_KNOWN}){{0,6}}")


def speaker(prefix: str) -> str:
    """Returns the part of a prefix that tells one process from another."""
    return _TIMES.sub("", prefix).strip()


def rank_in(prefix: str) -> int | None:
    """Returns the rank that a prefix states.

    A launcher's own numbers (`[default0]`, `0:`) do not count, since they may be nodes or local ranks.
    """
    found = _RANK.findall(prefix)
    stated = [rank or mpi for rank, mpi in found]
    if stated:
        return int(stated[-1])
    # With several kinds of parallelism, as in `Worker_PP1_TP0`, no one number is the rank.
    return int(places[0]) if len(places := _WORKER.findall(prefix)) == 1 else None


def process_in(prefix: str) -> str:
    """Returns the launcher's name for a process. Processes in different containers often have the same pid."""
    return found[0] if (found := _PROCESS.match(speaker(prefix))) else ""


def _learned(text: str) -> list[str]:
    """Learns patterns for prefixes that could be content too: `0: `, `node3: `, `E `, `> `, `trainer-1 `."""
    known = re.compile(rf"(?:{_KNOWN})*\s*")
    patterns: dict[str, None] = {}
    for landmark in _LANDMARKS:
        for found in islice(re.finditer(re.escape(landmark), text), _MOST_LANDMARKS):
            window = max(0, found.start() - 2000)
            start = text.rfind("\n", window, found.start()) + 1
            if start == 0 and window > 0:
                continue
            lead = text[start : found.start()]
            if landmark.startswith("."):
                lead = lead.rstrip(_NAME_LETTERS)
            if len(lead) > _LONGEST_PREFIX or known.fullmatch(lead) or _is_json(lead) or _has_torch_prefix(lead):
                continue
            pattern = _generalised(lead.rstrip())
            following = text.find("\n", found.end()) + 1
            if following and len(patterns) < _MOST_LEARNED and re.match(pattern, text[following : following + 999]):
                patterns[pattern] = None
    return sorted(patterns, key=len, reverse=True)


def _is_json(lead: str) -> bool:
    return "{" in lead or '"' in lead


def _has_torch_prefix(lead: str) -> bool:
    return any(pattern.search(lead) for pattern in (TORCH_PREFIX, OLD_TORCH_PREFIX, BARE_TORCH_PREFIX))


def _generalised(lead: str) -> str:
    """Returns a pattern for `lead` with any other numbers in it, however they are padded."""
    pieces = re.split(r" *\d+", lead)
    return r" *+\d++".join(map(re.escape, pieces)) + r"(?:[ \t]|$|(?<=\W))"
