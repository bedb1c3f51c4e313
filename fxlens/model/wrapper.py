"""The allocations of Inductor's generated wrapper."""

from typing import Literal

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
