"""Which compile a graph belongs to, and which step of it the graph is."""

import re
from typing import Literal, NamedTuple

Phase = Literal["forward", "backward", "joint", "inference"]


class CompileKey(NamedTuple):
    """Graphs with equal keys are stages and phases of one compile."""

    origin: str
    rank: int | None
    id: str | None
    """Without one, only the place of their files says that the graphs belong together."""

    @property
    def frame(self) -> str:
        """What a compile and its recompiles share."""
        return (self.id or "").rpartition("/")[0]

    @property
    def is_recompile(self) -> bool:
        """It runs in place of an earlier compile, not after it: `0/1` does, `0/0 part 2` and `aot 1` do not."""
        return bool(re.search(r"/[1-9][^/]*$", self.id or ""))

    @property
    def is_compiled_autograd(self) -> bool:
        """Dynamo was handed a backward pass."""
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
