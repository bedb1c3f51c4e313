"""Keeps PyTorch's compile caches from skipping the stages that capture watches."""

import importlib
import sys
import threading

from fxlens.capturing.patching import Call, Hook, Steps

_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache"
_SWITCHES = {
    "torch._inductor.config": ("fx_graph_cache", "fx_graph_remote_cache"),
    "torch._functorch.config": ("enable_autograd_cache", "enable_remote_autograd_cache"),
}


class CacheBypass(threading.local):
    """Makes a compile's cache look-ups miss. Entries are still written, because a program may go on to save them."""

    def __init__(self) -> None:
        self._depth = 0

    def hooks(self) -> list[Hook]:
        look_ups = [f"{_AUTOGRAD_CACHE}.try_load", f"{_AUTOGRAD_CACHE}.load"]
        compiles = ["torch._inductor.compile_fx:compile_fx_inner", "torch._inductor.compile_fx:_compile_fx_inner"]
        return [
            Hook(look_ups + compiles, self._compiling),
            Hook(["torch._inductor.codecache:GuardedCache.iterate_over_candidates"], self._no_candidates),
            Hook(["torch._dynamo.output_graph:OutputGraph.call_user_compiler", compiles[0]], _switched_off),
        ]

    def _compiling(self, call: Call) -> Steps:
        self._depth += 1
        yield
        self._depth -= 1

    def _no_candidates(self, call: Call) -> Steps:
        yield
        if self._depth:
            call.result = iter(())


def _switched_off(call: Call) -> Steps:
    """Turns the caches off during a compile in older releases, which have no one place where look-ups can miss."""
    if _release() >= (2, 8):
        return
    configs = [(importlib.import_module(module), name) for module, names in _SWITCHES.items() for name in names]
    before = [(config, name, getattr(config, name)) for config, name in configs if getattr(config, name, False)]
    for config, name, _ in before:
        setattr(config, name, False)
    yield
    for config, name, setting in before:
        setattr(config, name, setting)


def _release() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["torch"].__version__.split(".")[:2]))
