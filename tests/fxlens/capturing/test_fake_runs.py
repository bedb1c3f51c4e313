"""Runs on fake tensors. Their peaks are held against the profiler on a real run, and against arithmetic."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fxlens
from fxlens.model import NoteKind
from fxlens.model.swaps import SwapKind
from planners.memory.runs.profile import run_memory
from viewer.cli import main

ON_CPU = """
import sys, torch, torch.distributed as dist, torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.head = nn.Embedding(512, 128), nn.Linear(128, 384), nn.Linear(128, 512)
        self.convolve = nn.Sequential(nn.Conv1d(128, 128, 3, padding=1), nn.BatchNorm1d(128), nn.ReLU())
        nn.init.trunc_normal_(self.head.weight)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + checkpoint(self.convolve, x.mT, use_reentrant=False).mT
        q, k, v = (part.unflatten(-1, (4, 32)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        x = x + F.scaled_dot_product_attention(q, k, v, dropout_p=0.1).transpose(1, 2).flatten(2)
        return self.head(x[tokens > 100])

torch.manual_seed(0)
dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
model = Model()
fully_shard(model.qkv)
fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters())
for tokens in torch.utils.data.DataLoader(torch.randint(512, (8, 64)), 4, shuffle=True):
    with torch.autocast("cpu"):
        loss = F.cross_entropy(model(tokens), tokens[tokens > 100])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
"""

ON_GPUS = """
import os, resource, shutil, torch, torch.distributed as dist, torch.nn.functional as F
from torch import nn

assert torch.cuda.is_available()
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
model = nn.Sequential(nn.Embedding(1 << 21, 4096), nn.TransformerEncoderLayer(4096, 32, batch_first=True)).to(rank)
model = nn.parallel.DistributedDataParallel(model, device_ids=[rank])
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler("cuda")
data = torch.utils.data.TensorDataset(torch.randint(1000, (64, 8192)), torch.randn(64, 1 << 10))
for tokens, _ in torch.utils.data.DataLoader(data, 2, shuffle=True, num_workers=1, pin_memory=True):
    tokens = tokens.cuda(non_blocking=True) + torch.tensor(1, device="cuda") + torch.zeros(1, device=rank).long()
    with torch.autocast("cuda"):
        loss = model(tokens).sum()
    assert torch.isfinite(loss)
    scaler.scale(loss).backward()
    torch.cuda.synchronize()
    print(f"{loss:.2f} {loss.item()} {loss.dtype} {dist.get_world_size()}", resource.getrusage(0).ru_maxrss)
    torch.save(model.state_dict(), "kept/last.pt")
    model.load_state_dict(torch.load("kept/last.pt", map_location="cuda"))
    with open("kept/best.pt", "wb") as file:
        torch.save(optimizer.state_dict(), file)
    os.makedirs("kept/new", exist_ok=True)
    torch.save({}, "kept/new/part")
    os.replace("kept/new/part", "kept/best.pt")
    torch.jit.save(torch.jit.script(nn.ReLU()), "kept/best.pt")
    shutil.rmtree("kept/old")
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
raise SystemExit("The program should have been stopped.")
"""

COMPILED_THEN_STUCK = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()).cuda()
hidden = torch.compile(model, fullgraph=True)(torch.ones(1 << 24, 1024, device="cuda"))
chosen = torch.where(hidden[:64].topk(2).indices == 7)[0]
print(len(chosen), len(hidden[hidden[:, 0] > 0]))
torch.unique(hidden)
"""

LINEAR = """
import sys, torch
weight = torch.nn.Parameter(torch.empty(1024, 1024))
optimizer = torch.optim.SGD([weight])
while True:
    (torch.empty(int(sys.argv[1]), 1024) @ weight).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
KEPT = ("kept/last.pt", "kept/best.pt", "kept/old/model.pt")


def record(folder: Path, script: str, *flags: str):
    (folder / "train.py").write_text(script)
    command = [sys.executable, "-m", "viewer.cli", "run", "--steps", "2", *flags, "-o", "run.fxl", "train.py"]
    environment = os.environ | {"PYTHONPATH": str(Path(fxlens.__file__).parents[1])}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    [graph] = (one for one in fxlens.load(folder / "run.fxl").runs if one.run.source == "steps")
    return done, graph


def line_of(script: str, text: str) -> int:
    return script[: script.index(text)].count("\n") + 1


def test_a_fake_run_has_the_peak_of_the_real_one_and_warns_of_math_attention(tmp_path, capsys):
    profiling = f"from tests.meters import profiled\nprint(profiled(lambda: exec({ON_CPU!r}, {{}})).peak)"
    (profiler, real), (done, fake) = record(tmp_path, profiling), record(tmp_path, ON_CPU, "--fake")
    assert done.returncode == 0, done.stderr
    measured, predicted = run_memory(real).peak, run_memory(fake).peak
    assert predicted.bytes == pytest.approx(int(profiler.stdout), rel=0.02)
    assert predicted.by_category == pytest.approx(measured.by_category, rel=0.02)
    assert not real.run.is_fake

    main(["check", str(tmp_path / "run.fxl")])
    text = " ".join(capsys.readouterr().out.split())
    assert "predicted peak" in text
    assert "warning: attention took the math path" in text
    main(["check", "--json", str(tmp_path / "run.fxl")])
    [entry] = json.loads(capsys.readouterr().out)["runs"]
    assert entry["predicted"]
    assert entry["swaps"][0]["lines"] == [f"{tmp_path / 'train.py'}:{line_of(ON_CPU, 'F.scaled_dot')}"]


@pytest.fixture(scope="module")
def on_gpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    (folder / "kept/old").mkdir(parents=True)
    for name in KEPT:
        (folder / name).write_text("weights")
    done, graph = record(folder, ON_GPUS, "--fake", "--world-size", "8")
    assert done.returncode == 0, done.stderr
    return folder, done, graph


def test_a_script_for_gpus_is_sized_without_its_memory(on_gpus):
    _, done, graph = on_gpus
    layer = 4 * 4096 * 4097 + 2 * 4096 * 2048 + 2048 + 5 * 4096
    weights = 4 * ((1 << 21) * 4096 + layer)
    peak = run_memory(graph).peak
    assert peak.device == "cuda:0"
    assert peak.by_category["parameters"] == weights
    # Weights, gradients, DDP's buckets, two moments, and the foreach kernels' copy of the second moment.
    assert peak.bytes == pytest.approx(6 * weights, rel=0.001)
    *printed, resident = done.stdout.splitlines()[-1].split()
    assert printed[2:] == ["torch.float32", "8"]
    assert int(resident) * (1 if sys.platform == "darwin" else 1024) < 2 << 30


def test_each_swap_is_recorded_with_its_line(on_gpus):
    swaps = {(swap.kind, swap.source.line) for swap in on_gpus[2].run.swaps}
    expected = {
        SwapKind.VALUE: "print(",
        SwapKind.BACKEND: "dist.init",
        SwapKind.ATTENTION: "loss = model",
        SwapKind.AUTOCAST: "with torch.autocast",
        SwapKind.FOREACH: "scaler.step",
        SwapKind.FILE: "shutil.rmtree",
    }
    assert swaps >= {(kind, line_of(ON_GPUS, text)) for kind, text in expected.items()}
    assert not any(kind.is_warning for kind, _ in swaps)


def test_the_users_files_stay_as_they_were(on_gpus):
    folder = on_gpus[0]
    assert {str(path.relative_to(folder)) for path in (folder / "kept").rglob("*")} == {*KEPT, "kept/old"}
    assert {(folder / name).read_text() for name in KEPT} == {"weights"}


def test_compiled_code_allocates_and_a_dead_end_names_its_line(tmp_path):
    done, graph = record(tmp_path, COMPILED_THEN_STUCK, "--fake")
    assert done.returncode == 1
    assert done.stdout.split() == ["1", str(1 << 24)], done.stderr
    [note] = (note for note in graph.notes if note.kind is NoteKind.STOPPED)
    assert note.facts.line == line_of(COMPILED_THEN_STUCK, "torch.unique")
    assert note in done.stderr
    assert [made.bytes for made in graph.run.allocations if made.inner] == [1 << 36] * 2
    assert {SwapKind.INDUCTOR, SwapKind.SHAPE, SwapKind.ROUTING} <= {swap.kind for swap in graph.run.swaps}
    assert run_memory(graph).caveat


def test_fit_finds_the_last_batch_that_fits(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(fxlens.__file__).parents[1]))
    (tmp_path / "train.py").write_text(LINEAR)
    flags = ["--max-peak", "1GiB", "--multiple-of", "10000", "--min", "130000", "--json"]
    assert main(["fit", *flags, str(tmp_path / "train.py"), "{}"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["value"] == 130_000  # The input and the product take 8 KiB a row, and the weight 4 MiB.
    assert found["peak_bytes"] == pytest.approx(130_000 * 8192 + (4 << 20), abs=64)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--fake", "-o", "out.fxl", "train.py"], "--fake needs --steps"),
        (["run", "--steps", "1", "--world-size", "2", "-o", "out.fxl", "train.py"], "--world-size needs --fake"),
        (["fit", "--max-peak", "1GiB", "train.py", "8"], "put {} where the value goes"),
        (["fit", "--max-peak", "1GiB", "--min", "9", "--max", "8", "train.py", "{}"], "no multiple of 1"),
    ],
)
def test_a_wrong_command_is_explained(words, cause, capsys):
    assert main(words) == 2
    assert cause in capsys.readouterr().err


def test_a_loss_counts_on_the_gpu_where_the_model_made_its_logits(tmp_path):
    script = """
import torch
class Model(torch.nn.Linear):
    def forward(self, x):
        return torch.empty(1 << 20, device=x.device)
Model(1, 1).cuda()(torch.ones(1).cuda()).double().exp()
on_the_host = torch.ones(1 << 18).exp()
"""
    peaks = run_memory(record(tmp_path, script, "--fake")[1]).peaks
    assert {peak.device: peak.bytes >> 20 for peak in peaks} == {"cuda:0": 16, "cpu": 2}


def test_the_first_rank_of_a_pipeline_is_sized_and_confirms_no_fit(tmp_path):
    script = """
import torch, torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B
dist.init_process_group("nccl")
parts = torch.nn.ModuleList(torch.nn.Linear(512, 512, bias=False) for _ in range(2)).cuda()
stages = [PipelineStage(part, 2 * at, 4, torch.device("cuda:0")) for at, part in enumerate(parts)]
schedule = ScheduleInterleaved1F1B(stages, 2, torch.nn.MSELoss())
optimizer = torch.optim.SGD(parts.parameters())
for _ in range(2):
    schedule.step(torch.ones(64, 512, device="cuda"))
    optimizer.step()
"""
    done, graph = record(tmp_path, script, "--fake", "--world-size", "2")
    assert done.returncode == 0, done.stderr
    memory = run_memory(graph)
    assert (memory.peak.device, memory.peak.by_category["gradients"] >> 20) == ("cuda:0", 2)
    assert "pipeline" in memory.caveat


def test_a_compiled_checkpoint_replays_its_random_op_and_cond_runs(tmp_path):
    script = """
import torch
from torch.utils.checkpoint import checkpoint
x = torch.ones(1 << 20, requires_grad=True)
noisy = lambda x: checkpoint(lambda x: x * torch.rand_like(x), x, use_reentrant=False)
torch.compile(noisy, backend="aot_eager", fullgraph=True)(x).sum().backward()
print(len(x.grad), len(torch.ops.higher_order.cond(torch.tensor(True), torch.sin, torch.cos, (x.detach(),))))
"""
    done, _ = record(tmp_path, script, "--fake")
    assert (done.returncode, done.stdout.split()) == (0, [str(1 << 20)] * 2), done.stderr


def test_torchscript_compiles_a_function_that_makes_tensors(tmp_path):
    script = """
import torch
@torch.jit.script
def shifted(x):
    return x + torch.ones_like(x) + torch.arange(x.size(0), device=x.device) + torch.tensor(1.0)
print(len(shifted(torch.ones(1 << 20, device="cuda"))))
"""
    done, _ = record(tmp_path, script, "--fake")
    assert (done.returncode, done.stdout.split()) == (0, [str(1 << 20)]), done.stderr
