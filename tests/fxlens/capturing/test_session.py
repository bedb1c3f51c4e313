"""Capture with other backends and with export, and what it does when things go wrong."""

import os
import sys
import threading
import time
from unittest import mock

import networkx
import pytest
import torch
from torch import fx, nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.output_graph import OutputGraph
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.fx.passes.infra.pass_manager import PassManager

import fxlens
from fxlens import fxl
from fxlens.capturing import fx_graphs
from fxlens.capturing.session import capture
from fxlens.model import Mesh
from fxlens.model.graph import WorkspaceDeclaration
from planners.analysis import analyse


def wave(x):
    return x.sin().cos()


def run_wave(backend="eager"):
    return torch.compile(wave, backend=backend)(torch.ones(4))


def tangle(module):
    first, second = (node for node in module.graph.nodes if node.op.startswith("call"))
    first.args = (second,)


def cyclic(captured):
    analyses = analyse(captured.bundle).graphs
    return [any(finding.rule == "cycle" for finding in analysis.findings) for analysis in analyses]


@torch.library.custom_op("capture_tests::fill_rows", mutates_args=["table"])
def fill_rows(rows: torch.Tensor, table: torch.Tensor) -> None:
    table.copy_(rows)


def test_each_graph_break_and_recompile_has_its_own_id(capturing):
    def broken_in_two(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    with capturing() as captured:
        compiled = torch.compile(broken_in_two, backend="aot_eager")
        compiled(torch.ones(2))
        compiled(torch.ones(3))
    ids = ["0/0", "1/0", "0/1", "1/1"]
    assert [(g.compile_id, g.stage) for g in captured.graphs] == [(at, s) for at in ids for s in ("dynamo", "aot")]
    assert not any(graph.from_inductor for graph in captured.graphs)


def test_compiles_on_either_side_of_a_reset_stay_apart(capturing):
    with capturing() as captured:
        for bias in (True, False):
            torch.compiler.reset()
            torch.compile(nn.Sequential(nn.Linear(4, 4, bias)), backend="aot_eager")(torch.ones(2, 4))
    assert [graph.compile_id for graph in captured.graphs] == ["0/0"] * 3 + ["run 2: 0/0"] * 3
    assert [node.role for node in captured.graphs[4].nodes if node.op == "placeholder"] == ["parameter", "argument"]


def test_a_saved_view_of_a_weight_is_the_weights_memory(capturing):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    with capturing() as captured:
        torch.compile(model, backend=aot_autograd(fw_compiler=lambda graph, _: graph))(torch.ones(2, 4))
    inputs = {node.name: node for node in captured.only("aot", "backward").nodes if node.op == "placeholder"}
    assert [inputs[name].role for name in ("tanh", "t_1", "tangents_1")] == ["saved", "parameter", "tangent"]
    assert captured.only("aot", "forward").index.node(inputs["t_1"].outputs[0].storage).module == "2"


def test_a_backend_that_compiles_in_parts(capturing):
    def in_parts(module, inputs):
        for _ in range(2):
            compiled = aot_autograd(fw_compiler=lambda graph, _: graph)(module, inputs)
        return compiled

    with capturing() as captured:
        run_wave(in_parts)
    assert [graph.compile_id for graph in captured.graphs] == ["0/0", "0/0", "0/0 part 2"]


def test_a_compile_that_dynamo_restarts_is_recorded_once(capturing):
    with capturing() as captured:
        torch.compile(lambda x, p: nn.functional.leaky_relu(x, p), backend="aot_eager", dynamic=True)(
            torch.ones(4), 0.3
        )
    assert [graph.stage for graph in captured.graphs] == ["dynamo", "aot"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_and_its_decomposition_are_both_recorded(capturing, strict):
    with capturing() as captured:
        program = torch.export.export(nn.Linear(4, 4), (torch.ones(2, 4),), strict=strict)
        decomposed = program.run_decompositions()
    assert [(graph.stage, [node.name for node in graph.nodes]) for graph in captured.graphs] == [
        ("export", [node.name for node in made.graph.nodes]) for made in (program, decomposed)
    ]


def test_placements_meshes_and_rank(capturing, fake_ranks):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    x = distribute_tensor(torch.ones(8, 4), mesh, [Shard(0), Shard(1)])
    weight = distribute_tensor(torch.ones(4, 6), mesh, [Replicate(), Shard(0)])
    with capturing() as captured:
        torch.compile(lambda x, w: (x @ w).redistribute(placements=[Shard(0), Shard(0)]), backend="aot_eager")(
            x, weight
        )
    graph = captured.only("dynamo")
    placements = [value.placements for value in graph.index.values.values()]
    assert placements == [("S(0)", "S(1)"), ("R", "S(0)"), ("S(0)", "P(sum)"), ("S(0)[0]", "S(0)[1]")]
    groups = tuple(group.group_name for group in mesh.get_all_groups())
    assert graph.mesh == Mesh((2, 2), ("dp", "tp"), (0, 1, 2, 3), groups)
    assert (graph.rank, graph.declarations.rank, graph.declarations.ranks) == (1, 1, {})


def test_custom_ops_and_the_workspace_are_declared_and_no_other_variable_is_kept(capturing, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2:16:8")
    monkeypatch.setenv("UNRELATED_TOKEN", "hunter2")
    with capturing() as captured:
        torch.compile(lambda x, table: fill_rows(x, table), backend="aot_eager")(torch.ones(2), torch.zeros(2))
        monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:1")
        run_wave()
    *before, after = (graph.declarations for graph in captured.graphs)
    assert [declared.ops["capture_tests.fill_rows"].writes for declared in before] == [[1], [1]]
    assert before[0].workspace == WorkspaceDeclaration((4096 * 2 + 16 * 8) * 1024)
    assert after.workspace == WorkspaceDeclaration((4096 * 2 + 16 * 8) * 1024, 16 * 1024)
    assert "hunter2" not in repr(captured.bundle)


def test_a_backend_that_breaks_the_graph_and_crashes(capturing):
    def backend(module, inputs):
        tangle(module)
        module.graph.lint()

    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed), capturing() as captured:
        run_wave(backend)
    assert cyclic(captured) == [False, True]
    assert "RuntimeError: Argument 'cos'" in captured.graphs[1].notes[0]


def test_a_backend_whose_broken_graph_crashes_only_when_it_runs(capturing):
    def backend(module, inputs):
        tangle(module)
        module.recompile()
        return module

    with pytest.raises(UnboundLocalError), capturing() as captured:
        run_wave(backend)
    assert cyclic(captured) == [False, True]


def test_a_crash_in_a_compiler_behind_aot_autograd(capturing):
    def compiler(module, inputs):
        tangle(module)
        module.graph.lint()

    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed), capturing() as captured:
        run_wave(aot_autograd(fw_compiler=compiler))
    assert cyclic(captured) == [False, False, True]
    assert captured.stages()[1:] == [("aot", "inference")] * 2


def test_a_crash_over_a_graph_that_was_never_compiled(capturing):
    with pytest.raises(RuntimeError, match="before it has been defined"), capturing() as captured:
        module = fx.symbolic_trace(wave)
        tangle(module)
        module.graph.lint()
    assert cyclic(captured) == [True]


def test_tracing_names_the_pass_of_a_pass_manager(capturing):
    def harmless(module):
        return fx.passes.infra.pass_base.PassResult(module, True)

    def harmful(module):
        tangle(module)
        return harmless(module)

    def backend(module, inputs):
        return PassManager([harmless, harmful, harmless])(module).graph_module

    with pytest.raises(UnboundLocalError), capturing(trace_passes=True) as captured:
        run_wave(backend)
    assert [graph.after_pass for graph in captured.graphs] == [None, "harmful"]


def test_a_fault_in_capture_does_not_reach_the_program(capturing, capsys):
    with mock.patch.object(fx_graphs, "fx_graph", side_effect=KeyError), capturing(faults_expected=True) as captured:
        result = run_wave("aot_eager")
    assert torch.equal(result, wave(torch.ones(4)))
    assert "capture failed" in captured.bundle.notes[0]
    assert capsys.readouterr().err.count("capture failed") == 1


def test_a_file_that_cannot_be_written_does_not_reach_the_program(tmp_path, capsys):
    (tmp_path / "file").touch()
    torch.compiler.reset()
    with capture(tmp_path / "file" / "out.fxl"):
        assert "could not write" in capsys.readouterr().err  # The user need not wait for the end of the job.
        run_wave()
    assert "could not write" in capsys.readouterr().err


def test_a_file_of_a_child_process_that_cannot_be_read_costs_no_other(tmp_path):
    path = tmp_path / "out.fxl"
    with capture(path):
        (parts := fxl.parts_folder(path, os.getpid())).mkdir()
        (parts / "1.fxl").write_text("damaged")
        fxlens.save(fx.symbolic_trace(wave), parts / "2.fxl")
    bundle = fxl.loads(path.read_bytes())
    assert (len(bundle.graphs), [note.kind for note in bundle.notes]) == (1, ["capture_failed"])
    assert os.listdir(parts) == ["1.fxl"]


def test_a_function_gives_the_partitions_of_a_networkx_graph(tmp_path):
    fxlens.save(networkx.DiGraph([("a", "b")]), tmp_path / "out.fxl", partitions=lambda node: node.name.upper())
    assert [node.partition for node in fxlens.load(tmp_path / "out.fxl").graphs[0].nodes] == ["A", "B"]


def test_it_says_what_this_pytorch_has_no_hook_for(capturing, monkeypatch):
    from torch._inductor.scheduler import Scheduler

    monkeypatch.delattr(Scheduler, "create_foreach_nodes")
    with capturing() as captured:
        run_wave()
    (note,) = captured.bundle.notes
    assert note.startswith(f"PyTorch {torch.__version__} has no hook for scheduler graphs before fusion,")


def test_nothing_stays_patched(capturing):
    before = OutputGraph.call_user_compiler, list(sys.meta_path)
    with capturing() as outer, capturing() as inner:
        run_wave()
    assert len(outer.graphs) == len(inner.graphs) == 1
    assert (OutputGraph.call_user_compiler, sys.meta_path) == before


def test_a_compile_on_another_thread(capturing):
    with capturing() as captured:
        thread = threading.Thread(target=run_wave, args=["aot_eager"])
        thread.start()
        thread.join()
    assert [graph.stage for graph in captured.graphs] == ["dynamo", "aot"]


def test_the_file_is_written_while_the_program_still_runs(tmp_path):
    torch.compiler.reset()
    with capture(tmp_path / "out.fxl"):
        run_wave("aot_eager")
        deadline = time.monotonic() + 60
        while len(fxlens.load(tmp_path / "out.fxl").graphs) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_module_under_torch_func_is_recorded(capturing):
    with capturing(steps=1) as captured:
        torch.func.vmap(nn.Linear(4, 4))(torch.ones(3, 4)).cos()
    assert captured.bundle.runs[0].nodes[-1].target == "aten.cos.default"


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad])
def test_a_tensor_that_outlived_torch_func_does_not_stop_the_recording(capturing, transform):
    escaped = []
    transform(lambda x: escaped.append(x) or x.sum())(torch.ones(3, 4))
    with capturing(steps=1) as captured:
        torch.ones(4).cos()
    assert captured.bundle.runs[0].nodes[-1].target == "aten.cos.default"


def test_an_exit_with_a_tensor_stays_an_exit(capturing):
    with pytest.raises(SystemExit), capturing(steps=1) as captured:
        sys.exit(torch.ones(2))  # As `sys.exit(main())` does if `main` returns its result.
    assert any("stopped with SystemExit" in note for note in captured.graphs[0].notes)
