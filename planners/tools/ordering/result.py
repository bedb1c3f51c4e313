"""What a search for an order reports."""

from typing import Literal

from msgspec import Struct

Model = Literal["real", "inductor"]
RECORDED = "recorded"
OURS = "fxlens"


class Progress(Struct):
    activity: str
    fraction: float
    """The share of the time limit that has passed."""
    peak_bytes: int
    lower_bound_bytes: int


class Method(Struct):
    """One order, scored in both models."""

    name: str
    order: list[int]
    """Positions in the graph's recorded order."""
    curves: dict[Model, list[int]]
    allowed: bool = True
    """False for an order that breaks an edge, or one of Inductor's that swaps two random ops."""

    def peak(self, model: Model) -> int | None:
        return max(self.curves[model], default=0) if model in self.curves else None


class Ordering(Struct):
    model: Model
    obstacle: str | None = None
    """Why the graph cannot be ordered or scored. There are then no peaks."""
    methods: list[Method] = []
    """The recorded order is first, and the chosen one last."""
    lower_bound_bytes: int | None = None
    proof: Literal["bound", "solver"] | None = None
    """How the order is known to be optimal, if it is."""
    unknown_sizes: int = 0
    notes: list[str] = []

    @property
    def order(self) -> list[int]:
        return self.methods[-1].order if self.methods else []

    def before(self, model: Model | None = None) -> int | None:
        return self.methods[0].peak(model or self.model) if self.methods else None

    def after(self, model: Model | None = None) -> int | None:
        return self.methods[-1].peak(model or self.model) if self.methods else None

    def gain(self, model: Model | None = None) -> float | None:
        """Returns the memory saved, as a share of the peak before."""
        before, after = self.before(model), self.after(model)
        return None if before is None or after is None else (before - after) / before if before else 0.0

    @property
    def gap(self) -> float | None:
        """The share of the peak that a better order might still save."""
        peak = self.after()
        if peak is None or self.lower_bound_bytes is None:
            return None
        return (peak - self.lower_bound_bytes) / peak if peak else 0.0
