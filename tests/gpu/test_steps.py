"""Holds recorded steps against the CUDA allocator, and records real stream faults.

    GPU_RECORDINGS=folder python -m pytest --noconftest -s tests/gpu/test_steps.py

Only torch, msgspec and pytest are needed. Each recording is kept in that folder, named after the finding that
`fxlens check` must give for it, or `clean`.
"""

import contextlib
import gc
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import fxlens
from fxlens import fxl
from fxlens.model.calls import called_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
GPU = "cuda:0"


@pytest.fixture
def recording(tmp_path):
    folder = Path(os.environ.get("GPU_RECORDINGS") or tmp_path)

    @contextlib.contextmanager
    def record(name, steps=2):
        # cuBLAS takes a workspace from the allocator once for each thread. It is no tensor.
        nn.Linear(8, 8, device=GPU)(torch.ones(8, 8, device=GPU, requires_grad=True)).sum().backward()
        torch.compiler.reset()
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        found = {"before": torch.cuda.memory_stats()["requested_bytes.all.current"]}
        path = folder / f"{name}.fxl"
        try:
            with fxlens.capture(path, steps=steps):
                yield found
        finally:
            found["bundle"] = bundle = fxl.loads(path.read_bytes())
        assert not [note for note in bundle.notes if "capture failed" in note]

    return record


def peak_of_new(run):
    live, peak, frees = 0, 0, {}
    for at, allocation in enumerate(run.allocations):
        live -= frees.pop(at, 0)
        if allocation.device == GPU and allocation.node is not None:
            live += allocation.bytes
            frees[allocation.freed_before] = frees.get(allocation.freed_before, 0) + allocation.bytes
        peak = max(peak, live)
    return peak


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (-1, 64)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, reentrant=None, width=512):
        super().__init__()
        self.reentrant = reentrant
        self.layers = nn.ModuleList(Block(width) for _ in range(3))
        self.head = nn.Linear(width, width)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x) if self.reentrant is None else checkpoint(layer, x, use_reentrant=self.reentrant)
        return self.head(x)


def train(model, batches=None, autocast=False, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for x in batches or (torch.randn(32, 512, 512, device=GPU, requires_grad=True) for _ in range(2)):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = model(x).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def pinned_batches():
    for _ in range(2):
        yield torch.randn(4, 64, 512).pin_memory().to(GPU, non_blocking=True)


@pytest.mark.parametrize("how", ["eager", "fused", "autocast", "checkpoint", "reentrant", "blocks", "whole"])
def test_the_peak_is_the_allocators(recording, how):
    with recording(f"clean-{how}") as found:
        model = Model({"checkpoint": False, "reentrant": True}.get(how)).to(GPU)
        for part in {"blocks": model.layers, "whole": [model]}.get(how, ()):
            part.compile()
        train(model, autocast=how == "autocast", fused=how == "fused" or None)
    truth = torch.cuda.memory_stats()["requested_bytes.all.peak"] - found["before"]
    (graph,) = found["bundle"].runs
    print(f"\n{how}: recorded {peak_of_new(graph.run)}, allocator {truth}, {peak_of_new(graph.run) / truth - 1:+.2%}")
    assert peak_of_new(graph.run) == pytest.approx(truth, rel=0.03)
    assert graph.run.allocator[-1].peak_allocated == torch.cuda.max_memory_allocated()
    assert [span.phase for span in graph.run.spans] == ["setup", *["forward", "backward", "optimizer"] * 2]
    backward = [node for span in graph.run.spans[2::3] for node in graph.nodes[span.start : span.stop]]
    assert {"layers.0", "layers.2"} <= {".".join((node.module or "").split(".")[:2]) for node in backward} or (
        how == "whole"
    )
    assert any(node.execution.recomputed for node in backward) == (how in ("checkpoint", "reentrant"))
    calls = [node for node in graph.nodes if node.execution.compiled]
    assert len(calls) == {"blocks": 12, "whole": 4}.get(how, 0)
    assert all(called_graph(found["bundle"].graphs, graph, node) is not None for node in calls)
    assert not torch._C._len_torch_dispatch_stack()


def test_the_failed_request_is_kept(recording):
    size = 2 * torch.cuda.mem_get_info()[1]
    with pytest.raises(torch.OutOfMemoryError), recording("out-of-memory") as found:
        kept = Model().to(GPU)(torch.randn(8, 128, 512, device=GPU))
        kept.new_empty(size // 4)
    (graph,) = found["bundle"].runs
    failed = graph.run.failed_request
    assert (failed.device, graph.nodes[failed.node].target) == (GPU, "aten.new_empty.default")
    assert size <= failed.bytes < size + (32 << 20)
    assert 0 < failed.device_free < size


def busy():
    return torch.ones(4096, 4096, device=GPU).matrix_power(4).clamp(max=1)[0]


def stale_tolist():
    busy().to("cpu", non_blocking=True).tolist()


def stale_item():
    host = torch.zeros(4096).pin_memory()
    host.copy_(busy(), non_blocking=True)
    host[0].item()


def synced_on_another_stream():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        host = busy().to("cpu", non_blocking=True)
    torch.cuda.current_stream().synchronize()
    host.sum()


def no_wait():
    with torch.cuda.stream(torch.cuda.Stream()):
        made = busy()
    made.sum()


def each_kind_of_sync():
    def by_event(wait):
        event = torch.cuda.Event()
        event.record()
        wait(event)

    def poll(event):
        while not event.query():
            pass

    for sync in (
        torch.cuda.synchronize,
        torch.accelerator.synchronize,
        lambda: torch.cuda.current_stream().synchronize(),
        lambda: by_event(torch.cuda.Event.synchronize),
        lambda: by_event(poll),
        lambda: busy()[0].item(),
        lambda: busy().cpu(),
        lambda: busy().tolist(),
        lambda: repr(busy()),
    ):
        host = busy().to("cpu", non_blocking=True)
        sync()
        host.tolist()


def prefetching():
    def batches():
        side = torch.cuda.Stream()
        for _ in range(2):
            with torch.cuda.stream(side):
                x = torch.randn(4, 64, 512).pin_memory().to(GPU, non_blocking=True)
            torch.cuda.current_stream().wait_stream(side)
            x.record_stream(torch.cuda.current_stream())
            yield x

    train(Model().to(GPU), batches())


def forward_on_two_streams():
    class Forked(Model):
        def forward(self, x):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                other = self.layers[0](x)
            x = self.layers[2](self.layers[1](x))
            torch.cuda.current_stream().wait_stream(side)
            return self.head(x + other)

    side = torch.cuda.Stream()
    train(Forked().to(GPU), pinned_batches())


def cuda_graphs():
    train(
        torch.compile(nn.Sequential(nn.Linear(512, 512), nn.GELU()).to(GPU), mode="reduce-overhead"), pinned_batches()
    )


@contextlib.contextmanager
def process_group(backend, ranks):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    store = FakeStore() if backend == "fake" else dist.HashStore()
    bound = {"device_id": torch.device(GPU)} if backend == "nccl" else {}
    dist.init_process_group(backend, rank=0, world_size=ranks, store=store, **bound)
    try:
        yield
    finally:
        dist.destroy_process_group()


def ddp_with_a_hook():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    with process_group("nccl", 1):
        model = nn.parallel.DistributedDataParallel(Model().to(GPU), device_ids=[0], bucket_cap_mb=4)
        model.register_comm_hook(None, fp16_compress_hook)
        train(model, pinned_batches())


def fsdp2(**options):
    from torch.distributed.fsdp import fully_shard

    with process_group("fake", 4):
        mesh, model = dist.device_mesh.init_device_mesh("cuda", (4,), mesh_dim_names=("dp",)), Model()
        for part in (*model.layers, model):
            fully_shard(part, mesh=mesh, **options)
        optimizer = torch.optim.AdamW(model.parameters())
        for x in pinned_batches():
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()


def fsdp2_offloaded():
    from torch.distributed.fsdp import CPUOffloadPolicy

    fsdp2(offload_policy=CPUOffloadPolicy())


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    with process_group("fake", 4):
        policy = ModuleWrapPolicy({Block})
        train(FullyShardedDataParallel(Model(), auto_wrap_policy=policy, device_id=0), pinned_batches())


_PROGRAMS = {
    "host-read-before-sync": [stale_tolist, stale_item, synced_on_another_stream],
    "stream-race": [no_wait],
    "clean": [
        *(each_kind_of_sync, prefetching, forward_on_two_streams, ddp_with_a_hook),
        *(fsdp2, fsdp2_offloaded, fsdp1, cuda_graphs),
    ],
}
_WITH_SIDE_STREAMS = (synced_on_another_stream, no_wait, prefetching, forward_on_two_streams, fsdp2, fsdp1)


@pytest.mark.parametrize(("verdict", "program"), [(key, one) for key, many in _PROGRAMS.items() for one in many])
def test_streams_are_recorded(recording, verdict, program):
    with recording(f"{verdict}-{program.__name__}") as found:
        program()
    (graph,) = found["bundle"].runs
    assert {node.execution.current_device for node in graph.nodes} - {None} == {GPU}
    if program in _WITH_SIDE_STREAMS:
        assert any(node.stream for node in graph.nodes)
