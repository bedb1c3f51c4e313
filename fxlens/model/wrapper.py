"""The allocations of Inductor's generated wrapper."""

from msgspec import Struct


class WrapperStep(Struct, omit_defaults=True, gc=False):
    action: str
    name: str
