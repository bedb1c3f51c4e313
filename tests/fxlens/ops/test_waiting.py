import importlib

import torch

from fxlens.ops.waiting import is_sync


def test_every_stream_op_of_pytorch_is_a_sync():
    importlib.import_module("torch._dynamo.variables.streams")  # It defines them.
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("streams::")]
    assert names
    assert [name for name in names if not is_sync(f"{name.replace('::', '.')}.default")] == []


def test_a_module_named_streams_is_no_sync():
    class TwoStreams(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.streams = torch.nn.ModuleDict({"joint": torch.nn.Linear(2, 2), "bone": torch.nn.Linear(2, 2)})

        def forward(self, x):
            return self.streams.joint(x) + self.streams.bone(x)

    calls = torch.fx.symbolic_trace(TwoStreams()).graph.find_nodes(op="call_module")
    assert [is_sync(node.target) for node in calls] == [False, False]
