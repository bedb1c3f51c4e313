"""Four ranks on gloo train a layer on a 2 x 2 mesh. Rank 2's loader runs dry, and the job really hangs."""

import gzip
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from queue import Queue


def train() -> None:
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    layer = torch.nn.Linear(64, 64, bias=False)
    loader: Queue[torch.Tensor] = Queue()
    for _ in range(5 if dist.get_rank() == 2 else 8):
        loader.put(torch.randn(16, 64))

    for _ in range(8):
        if loader.empty():
            Path(os.environ["RAN_DRY"]).touch()
        batch = loader.get()
        output = layer(batch)
        total = output.detach().clone()
        dist.all_reduce(total, group=mesh.get_group("tp"))
        output.backward(total)
        dist.all_reduce(layer.weight.grad, group=mesh.get_group("dp"))


def record(out: str) -> None:
    import fxlens
    from fxlens import fxl

    with tempfile.TemporaryDirectory() as folder:
        ran_dry, captures = Path(folder, "ran_dry"), Path(folder, "out")
        launcher = ["torch.distributed.run", "--standalone", "--nproc-per-node=4", "-m", "viewer.cli"]
        command = [sys.executable, "-m", *launcher, "run", "-o", str(captures), __file__]
        with subprocess.Popen(command, env=os.environ | {"RAN_DRY": str(ran_dry)}) as job:
            while job.poll() is None and not ran_dry.exists():
                time.sleep(0.2)
            time.sleep(8)
            job.terminate()
        bundle = fxlens.load(captures)
    bundle.name = "stalled_rank.py"
    for graph in bundle.graphs:
        graph.file, graph.origin = None, ""
    content = gzip.decompress(fxl.dumps(bundle))
    for folder, stand_in in (("purelib", b"site-packages"), ("stdlib", b"lib/python3")):
        content = content.replace(os.fsencode(sysconfig.get_path(folder)), stand_in)
    Path(out).write_bytes(gzip.compress(content))


if __name__ == "__main__":
    train() if "RANK" in os.environ else record(sys.argv[1])
