"""Which compile a graph belongs to, which step of it the graph is, and which line a node came from."""

import re
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from msgspec import Struct

Phase = Literal["forward", "backward", "joint", "inference"]


class SourceLine(Struct, omit_defaults=True, frozen=True, gc=False):
    file: str
    line: int | None = None
    function: str | None = None
    code: str | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    @property
    def brief(self) -> str:
        """The place without its folders, as in `model.py:41`, for use in a sentence."""
        # A Windows path knows both kinds of slash.
        return PureWindowsPath(self.file).name + ("" if self.line is None else f":{self.line}")


_RANK_WORD = re.compile(r"(?<![a-z])(?<!lora.)(?<!low.)(?<!svd.)(?:global)?rank[-_=. ]?(\d{1,7})(?!\d)", re.IGNORECASE)
_RANK_LETTER = re.compile(r"(?:^|\.)r(\d{1,7})\.")
"""Only between dots: `deepseek_r1.py` and `resnet_r50.py` name models."""
_LAST_NUMBER = re.compile(r"(?<![0-9])(\d{1,6})(?:\.[A-Za-z]\w*)*$")


def rank_in_name(path: str, *, numbered: bool = False) -> int | None:
    """Returns the rank that a file's name gives, or else the name of the nearest folder that gives one.

    `numbered` is for formats whose files PyTorch names by a prefix and the rank, as it does flight recorder dumps.

    >>> [rank_in_name(path) for path in ("rank0.py", "step.r1.py", "rank_2/model/graph.txt", "lora_rank8.py")]
    [0, 1, 2, None]
    >>> rank_in_name("trace_3"), rank_in_name("trace_3", numbered=True)
    (None, 3)
    """
    *folders, name = re.split(r"[/\\]", path)
    for part in (name, *reversed(folders)):
        if ranks := {int(number) for number in _RANK_WORD.findall(part) or _RANK_LETTER.findall(part)}:
            return ranks.pop() if len(ranks) == 1 else None  # `dp_rank0_tp_rank1` gives no global rank.
    return int(found[1]) if numbered and (found := _LAST_NUMBER.search(name)) else None


class CompileKey(NamedTuple):
    """Graphs with equal keys are stages and phases of one compile."""

    origin: str
    rank: int | None
    id: str | None
    """Dynamo's compile id. Without one, only the place of their files says that graphs belong together."""

    @property
    def frame(self) -> str:
        """Dynamo's frame id, which a compile shares with its recompiles."""
        return (self.id or "").rpartition("/")[0]

    @property
    def is_recompile(self) -> bool:
        """Whether it runs in place of an earlier compile, as `0/1` does. `0/0 part 2` and `aot 1` run after one."""
        return bool(re.search(r"/[1-9][^/]*$", self.id or ""))

    @property
    def is_compiled_autograd(self) -> bool:
        """Whether Dynamo compiled a backward pass for compiled autograd."""
        return (self.id or "").startswith("!")


class Slot(NamedTuple):
    """What a graph shares with its counterpart in another run of the same program. Shares store it in this order."""

    kind: str
    stage: str | None
    phase: Phase | None
    rank: int | None
    compile_id: str | None
    after_pass: str | None


class Identity(NamedTuple):
    """All that tells a graph from the others of its upload."""

    file: str | None
    compile: CompileKey
    kind: str
    stage: str | None
    phase: Phase | None
    after_pass: str | None

    @property
    def slot(self) -> Slot:
        return Slot(self.kind, self.stage, self.phase, self.compile.rank, self.compile.id, self.after_pass)
