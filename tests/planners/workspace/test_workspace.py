import pytest

from planners.analysis import analyse
from tests.planners.streams.programs import found, printed, tensor, traced

NEEDS = '[ops."aten.mm"]\nworkspace_bytes = 4096\n[ops."torch.ops.aten.sum.default"]\nworkspace_bytes = 64\n'


@pytest.fixture(scope="module")
def module():
    return traced(lambda x: (x @ x @ x).sum(), tensor(4, 4))


@pytest.mark.parametrize(
    ("workspace", "expected"),
    [
        ("requested_bytes = 4096", []),
        ("requested_bytes = 4095", [("workspace-starved", "mm", "mm_1")]),
        ("requested_bytes = 8192\neffective_bytes = 4096", [("workspace-overridden",)]),
        (
            "requested_bytes = 4096\neffective_bytes = 1",
            [("workspace-overridden",), ("workspace-starved", "mm", "mm_1", "sum_1")],
        ),
    ],
)
def test_kernels_are_starved_by_the_size_in_effect_and_an_override_is_reported(module, workspace, expected):
    assert found(module, f"{NEEDS}[workspace]\n{workspace}") == expected


def test_a_tiny_size_alone_is_not_checked_and_no_finding(module):
    for declare in (None, "[workspace]\neffective_bytes = 1"):
        result = analyse(printed(module, declare)).graphs[0]
        assert not result.findings
        assert "workspace" in {entry.pass_name for entry in result.not_checked}


def test_the_smallest_size_without_a_wait(module):
    demand = analyse(printed(module, f"{NEEDS}[workspace]\neffective_bytes = 0")).graphs[0].details["workspace"]
    assert not demand.waiting(demand.enough)
    assert demand.waiting(demand.enough - 1)
