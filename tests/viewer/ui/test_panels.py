import pytest
from msgspec.structs import replace

from planners.devices import DeviceResults, Transfer
from tests.viewer.graphs import chain
from tests.viewer.ui.test_events import opened
from viewer.ui.kit.events import handle
from viewer.ui.kit.paging import page_of
from viewer.ui.panels.devices import _transfers


@pytest.mark.parametrize(
    ("sizes", "total"), [([1024, 1024], "2 KiB"), ([1024, None], "at least 1 KiB"), ([None, None], "unknown")]
)
def test_a_transfer_of_unknown_size_is_not_counted_as_nothing(sizes, total):
    transfers = [Transfer(node="n0", source="cpu", target="cuda:0", size=size, non_blocking=None) for size in sizes]
    details = DeviceResults(devices=["cpu", "cuda:0"], transfers=transfers)
    assert f"2 transfers: cpu → cuda:0 {total}'" in str(_transfers(opened(chain(3)), details))


def test_the_listing_of_a_subgraph_starts_at_its_top():
    context = opened(replace(chain(300), subgraphs={"body": chain(300)}))
    context.select_node("n250")
    assert 250 in page_of(context, "code", range(300))[0]
    handle(context, {"type": "subgraph", "key": "body"})
    assert page_of(context, "code", range(300))[0][0] == 0
