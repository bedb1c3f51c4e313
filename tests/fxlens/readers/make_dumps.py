"""Makes dump_data/: all that PyTorch writes about one small program, and what its live objects said.

python tests/fxlens/readers/make_dumps.py    (needs a C++ compiler and `pip install tlparse`)
"""

import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

PROGRAM = """\
import json
import torch
from torch._inductor import config, debug, memory
from torch._inductor.virtualized import V

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 16), torch.nn.Linear(16, 4)

    def forward(self, x):
        hidden = self.first(x)
        hidden = hidden.relu()
        return self.second(hidden).sin().sum()

truth = []
log_fused = debug.log_ir_post_fusion

def record(nodes):
    inputs = memory.get_freeable_input_buf(nodes, set(V.graph.graph_inputs))
    truth.append({
        "post_grad_nodes": len(V.graph.orig_gm.graph.nodes),
        "origins": {n.get_name(): sorted(o.name for part in n.get_nodes() for o in part.node.origins) for n in nodes},
        "inductor_peak": memory.estimate_peak_memory(nodes, inputs, set(V.graph.get_output_names()))[0],
        "dims": {str(symbol): int(size) for symbol, size in V.graph.sizevars.shape_env.backed_var_to_val.items()},
    })
    log_fused(nodes)

debug.log_ir_post_fusion = record
config.reorder_for_peak_memory_debug = True
config.cpp.threads = 1
x = torch.randn(6, 8)
torch._dynamo.mark_dynamic(x, 0)
torch.compile(Net())(x).backward()
torch.compile(lambda a: (a @ a).cos())(torch.randn(4, 4))
json.dump(truth, open("truth.json", "w"), indent=1)
"""
VARIABLES = {
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    "INDUCTOR_PROVENANCE": "1",
    "TORCH_COMPILE_DEBUG": "1",
    "TORCH_TRACE": "trace",
    "TORCH_LOGS": "graph_code,aot_graphs,aot_joint_graph,pre_grad_graphs,post_grad_graphs,ir_pre_fusion,"
    "ir_post_fusion,output_code",
}
KEPT = ("stderr.log", "trace", "tlparse", "torch_compile_debug", "truth.json")


def scrub(folder):
    places = [folder, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), sys.prefix, tempfile.gettempdir()]
    for file in (path for path in folder.rglob("*") if path.is_file() and "cache" not in path.parts):
        text = file.read_text()
        for place in places:
            text = text.replace(f"{place}/", "").replace(str(place), ".")
        file.write_text(text)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.py").write_text(PROGRAM)
        variables = os.environ | VARIABLES | {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
        with (folder / "stderr.log").open("w") as log:
            subprocess.run([sys.executable, "model.py"], cwd=folder, env=variables, stderr=log, check=True)
        scrub(folder)
        [trace] = (folder / "trace").iterdir()
        subprocess.run(["tlparse", trace.relative_to(folder), "-o", "tlparse", "--no-browser"], cwd=folder, check=True)
        with tarfile.open(Path(__file__).parent / "dump_data" / "dumps.tar.xz", "w:xz") as archive:
            for kept in KEPT:
                archive.add(folder / kept, kept, filter=anonymous)


if __name__ == "__main__":
    main()
