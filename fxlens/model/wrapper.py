"""The steps of Inductor's generated wrapper, and the interpreter that follows its variables to their storages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from fxlens.model.sizes import Dim

Action = Literal["input", "allocate", "view", "reuse", "pick", "call", "free", "return"]


class WrapperStep(Struct, omit_defaults=True, gc=False):
    """One statement of `call` in output_code.py that binds, uses or drops a tensor.

    input     `name` is an argument
    allocate  `name` gets new storage
    view      `name` shares the storage of `uses[0]`
    reuse     `name` takes over the storage of `uses[0]`
    pick      `name` is result number `item` of the tuple `uses[0]`
    call      `kernel` runs on `uses`; `name` holds what it returns, or is its `out=` and so among `uses`
    free      `del name`
    return    `uses` are the results in order, with "" for one that is no tensor variable
    """

    action: Action
    name: str = ""
    uses: list[str] = []
    kernel: str | None = None
    item: int | None = None
    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    stride: tuple[Dim, ...] | None = None
    device: str | None = None
    stream: int | None = None
    """The index of the stream that is current, unless that is the caller's."""
    numbers: list[int] = []
    """For a call of a stream op: the indices of its events and streams."""
    bodies: list[str] = []
    """For a call of a higher-order op: the functions that it may run. `uses` are then their tensor arguments."""
    partition: int | None = None
    """The graph partition that it is in, which runs as one CUDA graph."""
    line: int | None = None
    """The line of the generated code, for an allocation or a call."""


def arguments(steps: Iterable[WrapperStep]) -> dict[str, WrapperStep]:
    """Returns the wrapper's tensor arguments by name, in order."""
    return {step.name: step for step in steps if step.action == "input"}


@dataclass(eq=False, slots=True)
class Storage:
    """One piece of memory, which is alive while a variable holds it."""

    name: str
    """The buffer that lives in it now. A reuse changes this."""
    origin: WrapperStep
    """The step that brought it: an input, an allocation, or a call or pick that returned it."""
    holders: int = 0


class Effect(NamedTuple):
    """What one step did to the storages."""

    opened: Sequence[Storage] = ()
    """The storages that no earlier step knew."""
    held: Sequence[Storage] = ()
    """The storages behind the variable that the step bound, or behind the results of a return."""
    released: Sequence[Storage] = ()
    """The storages that lost their last variable."""


class WrapperInterpreter:
    """Runs a wrapper's steps in order, and keeps track of which variables hold which storages."""

    def __init__(self) -> None:
        self.variables: dict[str, list[Storage]] = {}
        """The storages that each variable holds. A tuple holds several, and a deleted variable none."""
        self.buffers: dict[str, Storage] = {}
        """The storage in which each buffer lives or has lived, by the buffer's name."""

    def run(self, step: WrapperStep, owners: Sequence[str] = ()) -> Effect:
        """Runs one step.

        The code does not show whether an input or a call's result has memory of its own. For those steps, `owners`
        names the buffers that it lives in, as the graph has them. A buffer that is named for the first time is opened.
        """
        match step.action:
            case "allocate":
                storage = self._open(step.name, step)
                return self._bind(step.name, [storage], [storage])
            case "view":
                return self._bind(step.name, self.variables.get(step.uses[0], []))
            case "reuse":
                held = self.variables.get(step.uses[0], [])
                for storage in held:
                    storage.name, self.buffers[step.name] = step.name, storage
                return self._bind(step.name, held)
            case "free":
                return self._bind(step.name, [])
            case "return":
                return Effect(held=[storage for result in step.uses for storage in self.variables.get(result, [])])
            case _ if not step.name or step.name in step.uses:  # The call returns nothing, or fills its `out=`.
                return Effect()
            case _:
                opened = [self._open(owner, step) for owner in owners if owner not in self.buffers]
                return self._bind(step.name, [self.buffers[owner] for owner in owners], opened)

    def _open(self, name: str, step: WrapperStep) -> Storage:
        storage = self.buffers[name] = Storage(name, step)
        return storage

    def _bind(self, variable: str, held: list[Storage], opened: Sequence[Storage] = ()) -> Effect:
        for storage in held:
            storage.holders += 1
        dropped = self.variables.get(variable, [])
        for storage in dropped:
            storage.holders -= 1
        self.variables[variable] = held
        return Effect(opened, held, [storage for storage in dropped if not storage.holders])
