import pytest

from fxlens.errors import Unreadable
from fxlens.readers.inductor.wrapper import read_wrapper, recognises
from fxlens.readers.source import Source
from tests.corpus import output_code

# Written after the spelling of Inductor's CUDA backend; no GPU produced it.
PARTITIONED = """
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda

def partition_0(args):
    relu, tangents_1, s0 = args
    args.clear()
    with torch.cuda._DeviceGuard(0):
        torch.cuda.set_device(0)
        buf0 = empty_strided_cuda((s0, 8), (8, 1), torch.bfloat16)
        buf2 = empty_strided((4, ), (1, ), device='cuda', dtype=torch.int64)
        buf1 = reinterpret_tensor(buf0, (s0, 4), (8, 1), 4)  # alias
        stream0 = get_raw_stream(0)
        triton_poi_fused_0.run(relu, tangents_1, buf1, buf2, 32, stream=stream0)
        del relu
        del tangents_1
    return (buf0, )

class Runner:
    def call(self, args):
        relu, tangents_1 = args
        args.clear()
        partition0_args = [relu, tangents_1, s0]
        del tangents_1
        (buf0,) = self.partitions[0](partition0_args)
        del partition0_args
        torch.ops._c10d_functional.all_reduce_.default(buf0, 'sum', '0')
        buf3 = reinterpret_tensor(relu, (8, ), (1, ), 0); del relu  # reuse
        return (buf0, None, buf3.view(torch.int16), )
"""


def read_steps(text):
    return read_wrapper(text, "output_code.py").steps


def test_cuda_spellings_and_partitions():
    steps = read_steps(PARTITIONED)
    assert [f"{step.action} {step.name}".strip() for step in steps] == [
        *("input relu", "input tangents_1", "allocate buf0", "allocate buf2", "view buf1", "call"),
        *("free tangents_1", "free buf1", "free buf2", "call", "reuse buf3", "free relu", "return"),
    ]
    assert [(step.dtype, step.shape, step.device) for step in steps[2:4]] == [
        ("bf16", ("s0", 8), "cuda"),
        ("i64", (4,), "cuda"),
    ]
    assert steps[-1].uses == ["buf0", "", "buf3"]


def test_every_allocation_of_real_code_is_read():
    text = output_code("mutation")
    assert recognises(Source.from_text("code", text))
    actions = [step.action for step in read_steps(text)]
    assert actions.count("allocate") == text.count("= empty_strided_cpu(")
    assert actions.count("reuse") == text.count("# reuse")
    assert actions.count("free") == text.count(" del ")


@pytest.mark.parametrize("last_words", ["del buf0\n", "buf3 = empty_strided_cpu((32, "])
def test_code_that_is_cut_off_is_refused(last_words):
    text = output_code("mutation")
    with pytest.raises(Unreadable, match=r"cut off|is incomplete"):
        read_steps(text[: text.index(last_words) + len(last_words)])


def test_nothing_in_the_code_runs(tmp_path):
    marker = tmp_path / "ran"
    steps = read_steps(PARTITIONED.replace("(4, ), (1, )", f"(open({str(marker)!r}, 'w').write('x'), ), (1, )"))
    assert steps[3].action == "allocate"
    assert not marker.exists()
