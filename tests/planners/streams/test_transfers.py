"""Sends, receives, offloads and symmetric memory: what each needs before its buffers may be touched."""

import pytest

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from planners.findings import Gap
from planners.streams import check
from tests.planners.streams.texts import text_of

RECEIVE = "got:gpu = _c10d_functional.irecv.default(gpu, 1, 0, '0')"
SEND = "sent:scalar = _c10d_functional.isend.default(gpu, 1, 0, '0')"
BATCH = (
    "batch = _c10d_functional.batch_p2p_ops.default(['isend', 'irecv'], [1, 1], [0, 0], [half, gpu], '0')",
    "got:gpu = batch[1]",
)
OFFLOAD = "away:cpu = torch.ops.ao.offload.default(gpu)"
RELOAD = "got:gpu = torch.ops.ao.reload.default(cpu, device(type='cuda', index=0))"
GATHER = "got:gpu = torch.ops.symm_mem._low_contention_all_gather.default(half, '0')"
USE, USE_RESULT = "use:gpu = aten.sin.default(gpu)", "use:gpu = aten.sin.default(got)"
OVERWRITE = "write:gpu = aten.add_.Tensor(gpu, 1)"
WAIT = "done:gpu = _c10d_functional.wait_tensor.default(got)"

CASES = {
    "receive": ([RECEIVE], WAIT, USE, "missing-wait"),
    "Dynamo's wait": (
        [RECEIVE],
        "done:gpu = torch.distributed._functional_collectives.wait_tensor(got)",
        USE,
        "missing-wait",
    ),
    "the method": ([RECEIVE], "done:gpu = got.wait()", USE, "missing-wait"),
    "batch": (BATCH, WAIT, USE, "missing-wait"),
    "send": ([SEND], "done:scalar = _c10d_functional.wait_tensor.default(sent)", OVERWRITE, "stream-race"),
    "offload": ([OFFLOAD], "done:cpu = torch.ops.ao.wait_tensor.default(away, None, gpu)", OVERWRITE, "stream-race"),
    "reload": ([RELOAD], "done:gpu = torch.ops.ao.wait_tensor.default(got, cpu)", USE_RESULT, "missing-wait"),
    "low contention": ([GATHER], WAIT, USE_RESULT, "missing-wait"),
}


def checked(*lines):
    return check(read_sources([Source.from_text("graph.py", text_of(*lines))]).graphs[0])


@pytest.mark.parametrize(("start", "wait", "access", "rule"), CASES.values(), ids=CASES)
def test_an_access_is_a_fault_only_before_the_wait(start, wait, access, rule):
    assert [finding.rule for finding in checked(*start, access, wait).findings] == [rule]
    assert checked(*start, wait, access).findings == []


@pytest.mark.parametrize("start", [SEND, OFFLOAD])
def test_a_source_may_be_read_meanwhile(start):
    assert checked(start, USE).findings == []


def test_an_op_that_is_newer_than_the_table_is_named():
    known, new = (
        f"y:gpu = torch.ops.symm_mem.{name}_shot_all_reduce.default(gpu, 'sum', '0')" for name in ("one", "ten")
    )
    assert not any(gap.hides_fault for gap in checked(known).not_checked)
    (gap,) = (gap for gap in checked(new).not_checked if gap.kind is Gap.UNKNOWN_OP)
    assert "symm_mem.ten_shot_all_reduce" in gap.reason
