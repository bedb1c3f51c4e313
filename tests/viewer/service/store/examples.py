"""What the store's tests put in."""

from fxlens.settings import Settings
from viewer.service.store.keys import Identity
from viewer.service.store.records import Snapshot, Target
from viewer.service.view_state import ViewState

ADA, BOB = Identity.of_key("a" * 40), Identity.of_key("b" * 40)
NODE = Target("fx|||||0", node="add")


def snapshot(data=b"graph", **facts):
    return Snapshot(data, Settings(), ViewState(), **facts)
