import torch

import fxlens
from fxlens.settings import Settings, apply_settings
from planners.analysis import analyse

module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 256), torch.nn.ReLU()))
torch.save(module, "graph.pt")

bundle = apply_settings(fxlens.load("graph.pt"), Settings(inputs="f32[8,4]"))
(result,) = analyse(bundle).graphs
assert result.findings == []
assert result.memory.peak_bytes == 2 * 8 * 256 * 4
