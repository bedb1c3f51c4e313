"""Makes the process rank 0 of a job whose other ranks do not exist."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from fxlens.capturing.fake.gpu import is_cuda
from fxlens.capturing.fake.mode import FakeMode
from fxlens.capturing.steps.intercepting import Replacements
from fxlens.model.swaps import SwapKind


class Ranks:
    def __init__(self, mode: FakeMode, replacements: Replacements, world_size: int | None) -> None:
        self._mode, self._replacements, self._world_size = mode, replacements, world_size
        around, c10d = replacements.around, dist.distributed_c10d
        for module in (dist, c10d, dist.device_mesh):
            around(module, "init_process_group", self._init)
        around(c10d, "_new_process_group_helper", self._new_group)
        around(dist.device_mesh.DeviceMesh, "__init__", self._mesh)
        for module in (dist, c10d):
            around(module, "barrier", lambda barrier, group=None, async_op=False, *_, **__: barrier(group, async_op))
            around(module, "monitored_barrier", lambda *_, **__: None)
        around(dist, "is_nccl_available", lambda _: True)
        around(torch.nn.parallel.DistributedDataParallel, "__init__", self._replicate)
        for module in (torch.multiprocessing, sys.modules["torch.multiprocessing.spawn"]):
            around(module, "spawn", self._spawn)
            around(module, "start_processes", self._spawn)

    def _init(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        given = inspect.signature(original).bind(*args, **kwargs).arguments
        asked = given.get("world_size", -1)
        size = self._world_size or (asked if asked > 0 else int(os.environ.get("WORLD_SIZE", "1")))
        rank = given["rank"] if given.get("rank", -1) >= 0 else int(os.environ.get("RANK", "0"))
        if "nccl" in str(given.get("backend")).lower() or is_cuda(given.get("device_id")):
            self._mode.use_gpu()
        self._mode.swapped(SwapKind.BACKEND)
        original("fake", store=FakeStore(), rank=rank, world_size=size)

    def _new_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments.update(backend=dist.Backend("fake"), backend_options=None, device_id=None)
        return original(*call.args, **call.kwargs)

    def _mesh(self, original: Callable[..., None], mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        if is_cuda(device_type):
            self._mode.use_gpu()
            device_type = "cpu"
        original(mesh, device_type, *args, **kwargs)

    def _replicate(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments.update(device_ids=None, output_device=None)
        original(*call.args, **call.kwargs)

    def _spawn(self, _: Any, fn: Callable[..., Any], args: Any = (), nprocs: int = 1, *rest: Any, **more: Any) -> None:
        """A new process would have real tensors, so the first one's function runs here."""
        self._mode.swapped(SwapKind.BACKEND)
        fn(0, *args)

    def watch_pipelines(self, stages: ModuleType) -> None:
        """Stages tell one another their shapes. Each absent stage is taken to return the shapes that it is sent."""
        sent: list[Any] = [None]

        def made(original: Callable[..., None], stage: Any, *args: Any, **kwargs: Any) -> None:
            original(stage, *args, **kwargs)
            if stage.group_size > 1:
                self._mode.swapped(SwapKind.PIPELINE)
            if is_cuda(stage.device):
                self._mode.use_gpu()
                stage.device = torch.device("cpu")  # A schedule would save that device's random state.

        def send(_: Any, stage: Any, shapes: Any, to: int) -> None:
            if to > stage.stage_index:
                sent[0] = shapes

        def receive(_: Any, stage: Any, sender: int) -> Any:
            if sender < stage.stage_index:
                return sent[0]
            gradients = (
                dataclasses.replace(output, requires_grad=False) if output.requires_grad else None
                for output in stage._stage_meta.outputs
            )
            return stages._StageBackwardMeta(backward_metas=tuple(gradients))

        self._replacements.around(stages._PipelineStageBase, "__init__", made)
        self._replacements.around(stages.PipelineStage, "_send_meta", send)
        self._replacements.around(stages.PipelineStage, "_recv_meta", receive)

    def watch_checkpoints(self, checkpoint: ModuleType) -> None:
        """A distributed checkpoint is planned with the other ranks, so it is neither written nor read."""

        def skip(kind: SwapKind, result: Callable[[], Any]) -> Callable[..., Any]:
            return lambda *_, **__: self._mode.swapped(kind) or result()

        def done() -> Any:
            future: Any = sys.modules["concurrent.futures"].Future()
            future.set_result(None)
            return future

        for module in (checkpoint, checkpoint.state_dict_saver, checkpoint.state_dict_loader):
            for name in ("save", "save_state_dict"):
                self._replacements.around(module, name, skip(SwapKind.FILE, lambda: None))
            for name in ("load", "load_state_dict"):
                self._replacements.around(module, name, skip(SwapKind.WEIGHTS, lambda: None))
            self._replacements.around(module, "async_save", skip(SwapKind.FILE, done))
