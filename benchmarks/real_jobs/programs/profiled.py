"""Writes the profiler's peak over a program's start and two steps to OUT: `profiled.py OUT [-m] PROGRAM [ARG...]`.

A rank runs with real tensors on PyTorch's fake process group, since the profiler misses what gloo's threads free.
"""

import itertools
import os
import pickle
import runpy
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.testing._internal.distributed.fake_pg import FakeStore

out, program, rank = Path(sys.argv[1]).resolve(), sys.argv[2:], int(os.environ.get("RANK", "0"))
initialise, replicate = dist.init_process_group, DistributedDataParallel.__init__
steps = itertools.count(1)
messages: defaultdict[tuple[int, int], "itertools.count[int]"] = defaultdict(itertools.count)


def initialise_fake(*_: Any, **__: Any) -> None:
    initialise("fake", store=FakeStore(), rank=rank, world_size=int(os.environ["WORLD_SIZE"]))


def replicate_without_reducing(model: Any, *args: Any, **kwargs: Any) -> None:
    """DDP cannot use the futures of a fake process group. Its buckets are the same with this hook."""
    replicate(model, *args, **kwargs)
    model.register_comm_hook(None, noop_hook)


def message(source: int, destination: int) -> Path:
    return out / f"{source}-{destination}-{next(messages[source, destination])}"


def send(objects: list[Any], dst: int, **_: Any) -> None:
    """The stages of a pipeline tell one another their shapes, which a fake process group cannot carry."""
    (unfinished := out / f"from{rank}").write_bytes(pickle.dumps(objects))
    unfinished.rename(message(rank, dst))


def receive(objects: list[Any], src: int, **_: Any) -> None:
    file = message(src, rank)
    while not file.exists():
        time.sleep(0.2)
    objects[:] = pickle.loads(file.read_bytes())


def stepped(optimizer: Any, *_: Any) -> None:
    # The frameworks' wrappers call the hook too.
    if type(optimizer).__module__.startswith("torch.") and next(steps) == 2:
        profiler.stop()
        events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        peak = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
        (out / f"peak{rank}").write_text(str(peak))
        os._exit(0)


dist.init_process_group, dist.send_object_list, dist.recv_object_list = initialise_fake, send, receive
DistributedDataParallel.__init__ = replicate_without_reducing
register_optimizer_step_post_hook(stepped)
profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)
profiler.start()
sys.argv = program[1:] if program[0] == "-m" else program
(runpy.run_module if program[0] == "-m" else runpy.run_path)(sys.argv[0], run_name="__main__")
sys.exit("The program ended before its second optimizer step.")
