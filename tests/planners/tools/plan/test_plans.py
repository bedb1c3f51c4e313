"""Each plan's own lines are pasted into the training, whose peak the profiler then measures."""

import itertools
import json

import pytest

import fxlens
from benchmarks.fake_mesh import fake_group
from fxlens.errors import Unreadable
from fxlens.fxl import write
from fxlens.model import Bundle
from planners.tools.plan.advice import Fitter
from planners.tools.plan.pricing import Changes, priced
from tests.planners.tools.plan.training import DEPTH, flops_of_a_step, profiled, recorded, train
from viewer.cli import main
from viewer.text.plans import where_to_paste

AUTOCAST = ["autocast = torch.autocast('cpu', dtype=torch.bfloat16)"]
TINY = (1, 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("plans") / "run.fxl"


@pytest.fixture(scope="module")
def run(path):
    graph = recorded(path)
    write(Bundle([graph]), path)
    return graph


@pytest.mark.parametrize(
    "changes",
    [
        {"checkpoint": "layers.*"},
        {"checkpoint": ["layers.[01].mlp", "layers.2.attn", "layers.1.norm"]},
        {"checkpoint": "layers.*.mlp.1"},
        {"loss_chunks": 4},
        {"loss_chunks": 8, "checkpoint": "layers.*"},
        {"accumulate": 4},
        {"precision": "bf16"},
        {"precision": "autocast"},
        {"accumulate": 2, "loss_chunks": 4, "checkpoint": "layers.*.attn", "optimizer": "sgd", "precision": "bf16"},
    ],
    ids=str,
)
def test_the_predicted_peak_comes_true(run, changes):
    planned = fxlens.plan(run, **changes)
    assert planned.peak_bytes == pytest.approx(
        profiled(planned.plan.lines), rel=0.03 if planned.plan.estimates else 0.01
    )
    assert max(planned.plan.curve.total) == planned.peak_bytes


def test_the_predicted_recomputation_is_what_runs_again(run, tmp_path):
    planned = fxlens.plan(run, checkpoint=["layers.0", "layers.*.mlp"], loss_chunks=4)
    assert planned.checkpoint == ["layers.0", "layers.1.mlp", "layers.2.mlp"]
    again = recorded(tmp_path / "again.fxl", planned.plan.lines)
    assert planned.extra_flops == flops_of_a_step(planned.plan.lines) - flops_of_a_step() > 0
    assert train(planned.plan.lines) == pytest.approx(train(), rel=1e-4)
    with pytest.raises(Unreadable, match=r"layers\.0 is checkpointed already"):
        fxlens.plan(again, checkpoint="layers.*")


def test_checkpointing_under_autocast(tmp_path):
    planned = fxlens.plan(recorded(tmp_path / "run.fxl", AUTOCAST), checkpoint="layers.*")
    assert planned.peak_bytes == pytest.approx(profiled([*planned.plan.lines, *AUTOCAST]), rel=0.01)


def test_another_optimizer_moves_the_peak_out_of_the_optimizer(tmp_path):
    graph = recorded(tmp_path / "run.fxl", batch=TINY)
    assert fxlens.plan(graph).plan.span.phase == "optimizer"
    for name in ("adamw-fused", "adafactor", "sgd-momentum", "sgd"):
        planned = fxlens.plan(graph, optimizer=name)
        assert planned.peak_bytes == pytest.approx(profiled(planned.plan.lines, batch=TINY), rel=0.02), name
    assert fxlens.plan(graph, optimizer="adamw-fused").plan.span.phase == "backward"


def test_sharding_and_then_sharding_further(run, tmp_path):
    def as_rank_of(ranks, function, *arguments, **options):
        with fake_group(ranks):
            return function(*arguments, **options)

    planned = fxlens.plan(run, shard=2)
    lines = planned.plan.lines
    assert planned.plan.estimates and planned.peak_bytes == pytest.approx(as_rank_of(2, profiled, lines), rel=0.03)
    sharded = as_rank_of(2, recorded, tmp_path / "sharded.fxl", lines, batch=(2, 16))
    further = fxlens.plan(sharded, shard=8, checkpoint="layers.*")
    measured = as_rank_of(8, profiled, [*lines, *further.plan.lines], batch=(2, 16))
    assert further.peak_bytes == pytest.approx(measured, rel=0.03)


def test_the_lines_for_a_model_under_ddp_go_before_the_wrapper(tmp_path):
    with fake_group(2):
        planned = fxlens.plan(recorded(tmp_path / "run.fxl", ddp=True), checkpoint="module.layers.*", loss_chunks=4)
        assert planned.peak_bytes == pytest.approx(profiled(planned.plan.lines, ddp=True), rel=0.02)
    assert "before DDP wraps it. `model` is your Decoder." in where_to_paste(planned.plan.step)


def test_the_activation_memory_budget_of_compiled_layers(tmp_path):
    import torch._functorch.config

    compiling = ["torch._dynamo.reset()", "for layer in model.layers: layer.compile(backend='aot_eager')"]
    planned = fxlens.plan(recorded(tmp_path / "run.fxl", compiling), activation_memory_budget=0.2)
    # The pasted lines set the budget. monkeypatch would undo that by deleting the setting, which breaks later compiles.
    with torch._functorch.config.patch(activation_memory_budget=1.0):
        measured = profiled([*planned.plan.lines, *compiling])
    assert planned.plan.estimates and planned.extra_flops is None
    assert measured < 0.9 * planned.peak_bytes_before and planned.peak_bytes == pytest.approx(measured, rel=0.05)


def test_a_budget_is_met_with_the_least_recomputation(run):
    step = fxlens.plan(run).plan.step
    ways = [
        [
            (),
            (f"layers.{at}",),
            (f"layers.{at}.attn",),
            (f"layers.{at}.mlp",),
            (f"layers.{at}.attn", f"layers.{at}.mlp"),
        ]
        for at in range(DEPTH)
    ]
    every = [priced(step, Changes(sum(choice, ()))) for choice in itertools.product(*ways)]
    high, low = every[0].peak.bytes, min(plan.peak.bytes for plan in every)
    for share in (0.8, 0.45, 0.1):
        budget = int(low + share * (high - low))
        planned = fxlens.plan(run, max_peak=budget)
        assert planned.fits and planned.fitting.proven and profiled(planned.plan.lines) <= budget
        assert planned.extra_flops <= min(plan.extra_flops for plan in every if plan.peak.bytes <= 0.997 * budget)
    fitter = Fitter(step, Changes())
    for point in fitter.frontier():
        assert fitter.fit(point.budget).plan.extra_flops == point.flops


def test_a_module_that_overwrites_its_argument_is_refused_and_never_chosen(tmp_path):
    in_place = ["for layer in model.layers: layer.mlp[1] = torch.nn.SiLU(inplace=True)"]
    graph = recorded(tmp_path / "run.fxl", in_place)
    with pytest.raises(Unreadable, match="overwritten in place"):
        fxlens.plan(graph, checkpoint="layers.0.mlp.1")
    lowest = fxlens.plan(graph, max_peak=1)
    assert train([*in_place, *lowest.plan.lines]) == pytest.approx(train(in_place))


def test_a_summed_loss_is_chunked_and_stays_a_sum(tmp_path):
    summed = ["chunked_loss = torch.nn.CrossEntropyLoss(reduction='sum')"]
    planned = fxlens.plan(recorded(tmp_path / "run.fxl", summed), loss_chunks=4)
    assert planned.peak_bytes == pytest.approx(profiled(planned.plan.lines), rel=0.01)
    assert train(planned.plan.lines) == pytest.approx(train(summed), rel=1e-4)


def test_a_loss_with_label_smoothing_is_not_chunked(tmp_path):
    smoothed = ["chunked_loss = torch.nn.CrossEntropyLoss(label_smoothing=0.1)"]
    with pytest.raises(Unreadable, match="no plain cross entropy"):
        fxlens.plan(recorded(tmp_path / "run.fxl", smoothed), loss_chunks=4)


def test_the_list_of_changes_says_which_are_missing_and_why(tmp_path, capsys):
    smoothed = ["chunked_loss = torch.nn.CrossEntropyLoss(label_smoothing=0.1)"]
    write(Bundle([recorded(tmp_path / "run.fxl", smoothed, batch=(1, 64))]), tmp_path / "run.fxl")
    assert main(["plan", str(tmp_path / "run.fxl")]) == 0
    missing = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Not predicted")]
    assert len(missing) == 2
    assert "--loss-chunks: The run has no plain cross entropy" in missing[0]
    assert "--accumulate: A batch of 1 cannot be cut" in missing[1]


def test_one_step_is_not_confirmed_to_fit(tmp_path):
    planned = fxlens.plan(recorded(tmp_path / "run.fxl", steps=1), max_peak="1GiB")
    assert planned.fits is False and planned.fitting.status == "unknown"


def test_the_command_says_what_stands_in_the_way(run, path, capsys):
    assert main(["plan", str(path), "--max-peak", "2MiB"]) == 1
    text = capsys.readouterr().out
    assert "No choice of modules to checkpoint fits" in text and "F.cross_entropy" in text and "--loss-chunks" in text
    assert main(["plan", str(path), "--checkpoint", "layers.*", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["checkpoint"] == ["layers.0", "layers.1", "layers.2"] and result["fits"] is None
    assert result["peak_bytes_before"] == pytest.approx(profiled(), rel=0.01)


def test_check_names_changes_that_fit(run, path, capsys):
    budget = int(0.7 * profiled())
    assert main(["check", str(path), "--max-peak", str(budget)]) == 1
    assert "What to change\n  fits: checkpoint" in capsys.readouterr().out
    main(["check", str(path), "--max-peak", str(budget), "--json"])
    changes = json.loads(capsys.readouterr().out)["budget"]["changes"]
    assert len(changes) == 3 and all(profiled(change["lines"]) <= budget for change in changes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--checkpoint", "*.mlp"], "No module that the run called matches '*.mlp'. It called layers.0"),
        (["--accumulate", "3"], "A batch of 8 cannot be cut into 3"),
        (["--shard", "0"], "--shard: 0 is not a whole number"),
        (["--activation-memory-budget", "0.5"], "no compiled graph"),
        (["--activation-memory-budget", "nan"], "not between 0 and 1"),
        (["--rank", "3"], "no run of rank 3"),
    ],
)
def test_a_change_that_does_not_apply_is_refused(run, path, capsys, flags, message):
    assert main(["plan", str(path), *flags]) == 2
    assert message in capsys.readouterr().err
