"""Lets torchtitan train on the CPU, which it has no option for. Its `--experimental.custom_import` loads this."""

import sys
from types import SimpleNamespace
from typing import Any

from torch.distributed.fsdp import FSDPModule


class Cpu:
    """What torchtitan asks of `torch.cuda`, for its log."""

    def get_device_name(self, device: Any) -> str:
        return "cpu"

    def get_device_properties(self, device: Any) -> Any:
        return SimpleNamespace(total_memory=1 << 34)

    def memory_stats(self, device: Any) -> dict[str, int]:
        return {}

    def __getattr__(self, name: str) -> Any:
        return lambda *_: 0


for name, module in list(sys.modules.items()):
    if name.startswith("torchtitan."):
        replacements = {"device_type": "cpu", "device_module": Cpu()}
        vars(module).update({key: value for key, value in replacements.items() if key in vars(module)})

set_factor = FSDPModule.set_gradient_divide_factor


def set_factor_and_sum(module: Any, factor: float) -> None:
    """With a factor, FSDP reduces with PREMUL_SUM, which gloo lacks."""
    set_factor(module, factor)
    module.set_force_sum_reduction_for_comms(True)


FSDPModule.set_gradient_divide_factor = set_factor_and_sum
