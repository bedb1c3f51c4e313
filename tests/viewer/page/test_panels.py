import pytest

from planners.devices.transfers import DeviceFigures, Transfer
from tests.viewer.graphs import chain
from tests.viewer.page.test_events import opened
from viewer.panels.devices import _transfers


@pytest.mark.parametrize(
    ("sizes", "total"), [([1024, 1024], "2 KiB"), ([1024, None], "at least 1 KiB"), ([None, None], "unknown")]
)
def test_a_transfer_of_unknown_size_is_not_counted_as_nothing(sizes, total):
    transfers = [Transfer(node="n0", source="cpu", target="cuda:0", size=size, non_blocking=None) for size in sizes]
    figures = DeviceFigures(devices=["cpu", "cuda:0"], transfers=transfers)
    assert f"2 transfers: cpu → cuda:0 {total}'" in str(_transfers(opened(chain(3)), figures))
