"""The text of a backward graph, opened with its forward graph, against the storages of a real training step."""

import torch
from functorch.compile import aot_function, make_boxed_func

import fxlens
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from planners.memory import memory_profile


def step(x, weight):
    query, key = (x @ weight.t()).split(8, dim=1)
    return (query * key).sum() + (x.sin()[:, :2] * x.cos()[:1, :1].expand(32, 2)).sum()


def traced(function, *inputs):
    """The two texts, and the bytes of the storages that the backward graph gets and the caller does not hold."""
    texts, held = [], {}

    def compiler(gm, _):
        texts.append(gm.print_readable(False, include_stride=True))
        is_backward = len(texts) == 2

        def run(*args):
            held.update({x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in args if is_backward})
            return gm(*args)

        return make_boxed_func(run)

    aot_function(function, compiler)(*inputs).backward()
    return texts, sum(size for at, size in held.items() if at not in [x.data_ptr() for x in inputs])


def bytes_at_start(*texts):
    sources = [Source.from_text(f"{at}.txt", text) for at, text in enumerate(texts)]
    return sum(block.size for block in memory_profile(read_sources(sources).graphs[-1]).blocks if block.first < 0)


def test_saved_views_count_with_the_storage_that_they_keep_alive():
    texts, held = traced(step, torch.randn(32, 64, requires_grad=True), torch.randn(16, 64, requires_grad=True))
    assert bytes_at_start(*texts) == held
    assert bytes_at_start(texts[1]) != held


def test_a_saved_random_state_has_another_name_in_the_backward_graph():
    (forward, backward), held = traced(step, *(torch.randn(rows, 64, requires_grad=True) for rows in (32, 16)))
    backward = backward.replace("(self, ", '(self, rng_state_output_0: "u8[16][1]", ')
    assert bytes_at_start(forward, backward) == held + 16


def test_another_models_forward_graph_changes_nothing():
    x, weight = torch.randn(32, 64, requires_grad=True), torch.randn(16, 64, requires_grad=True)
    (_, backward), _ = traced(step, x, weight)
    (other, _), _ = traced(lambda x, weight: (x @ weight.t()).sum(), x, weight)
    assert bytes_at_start(other, backward) == bytes_at_start(backward)


def test_a_debug_folder_without_its_code_knows_that_a_saved_transpose_is_the_weight(tmp_path):
    x, *weights = (torch.randn(rows, 64, requires_grad=True) for rows in (8, 64, 64))
    torch.compiler.reset()
    settings = {"trace.enabled": True, "trace.debug_dir": str(tmp_path), "force_disable_caches": True}
    with torch._inductor.config.patch(settings):  # Products alone need no C++.
        torch.compile(lambda x, one, two: x @ one.t() @ two.t())(x, *weights).backward(torch.ones(8, 64))

    def saved_bytes():
        [graph] = [g for g in fxlens.load(tmp_path).graphs if (g.phase, g.stage) == ("backward", "post_fusion")]
        assert any(value.name.startswith("permute") for value in graph.inputs)
        return sum(block.size for block in memory_profile(graph).blocks if block.category == "saved")

    replayed = saved_bytes()
    for code in list(tmp_path.rglob("output_code.py")):
        code.unlink()
    assert saved_bytes() == replayed == 8 * 64 * 4
