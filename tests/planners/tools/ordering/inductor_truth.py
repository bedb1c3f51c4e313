"""Runs Inductor as far as its scheduler, and keeps its dumps and its own figures. No C++ is compiled."""

from contextlib import suppress
from dataclasses import dataclass, field
from unittest import mock

from fxlens.readers.inductor import scheduler_ir
from fxlens.readers.source import Source
from tests.planners.dependency.real import copy_of


@dataclass
class Scheduled:
    before_fusion: str = ""
    after_fusion: str = ""
    simulator: str = ""
    orders: dict = field(default_factory=dict)
    peaks: dict = field(default_factory=dict)
    curve: list = field(default_factory=list)
    outputs: set = field(default_factory=set)
    inputs: dict = field(default_factory=dict)
    dims: dict = field(default_factory=dict)

    def graph(self):
        """The post-fusion dump, with the input sizes that the FX graph beside it would supply."""
        from fxlens.model.sizes import dtype_abbreviation

        (graph,) = scheduler_ir.read(Source.from_text("ir_post_fusion.txt", self.after_fusion))
        for value in graph.inputs:
            if value.shape is None and value.name in self.inputs:
                dtype, value.shape = self.inputs[value.name]
                value.dtype = dtype_abbreviation(dtype)
        graph.dims = self.dims
        return graph


class _Stop(BaseException):
    pass


def schedule(function, *arguments, backward=False, dynamic=False, options=None):
    """One `Scheduled` for each graph. The program itself runs uncompiled."""
    import torch
    from functorch.compile import make_boxed_func
    from torch._inductor import compile_fx, config, debug, memory
    from torch._inductor.virtualized import V

    found = []
    reorder = memory.reorder_for_peak_memory

    def before_fusion(nodes):
        found.append(Scheduled(before_fusion=debug.DebugFormatter._write_ir(nodes)))

    def on_reorder(nodes, buffers, fused, inputs, outputs):
        record = found[-1]
        _, freeable = memory.prepare_planning_info(nodes, buffers, fused, inputs, outputs)
        with mock.patch("torch._logging.trace_structured") as trace:
            memory.export_graph_for_simulator(nodes, freeable, fused, inputs, outputs)
        record.simulator = trace.call_args.kwargs["payload_fn"]()
        orders = {
            "baseline": nodes,
            "lpmf": memory.topological_sort_lpmf(nodes, freeable, buffers, outputs),
            "bfs": memory.topological_sort_bfs(nodes),
            "dfs": memory.topological_sort_dfs(nodes),
        }
        for name, order in orders.items():
            record.orders[name] = [node.get_name() for node in order]
            record.peaks[name] = memory.estimate_peak_memory(order, freeable, outputs)[0]
        chosen = reorder(nodes, buffers, fused, inputs, outputs)
        record.curve = memory.estimate_peak_memory(chosen, freeable, outputs)[1][:-1]
        record.outputs = set(outputs) & set(buffers)
        for name, value in V.graph.graph_inputs.items():
            if isinstance(value, torch._inductor.ir.TensorBox):
                sizes = tuple(int(size) if size.is_number else str(size) for size in value.get_size())
                record.inputs[name] = str(value.get_dtype()), sizes
        record.dims = {str(name): int(size) for name, size in V.graph.sizevars.shape_env.backed_var_to_val.items()}
        return chosen

    def after_fusion(nodes):
        found[-1].after_fusion = debug.DebugFormatter._write_ir(nodes)
        raise _Stop

    def inner(module, inputs, **keywords):
        untouched = copy_of(module)
        with mock.patch.object(memory, "reorder_for_peak_memory", on_reorder), suppress(_Stop):
            compile_fx.compile_fx_inner(module, inputs, **keywords)
        return make_boxed_func(untouched)

    def backend(module, inputs):
        return compile_fx.compile_fx(module, inputs, inner_compile=inner)

    torch._dynamo.reset()
    with (
        config.patch({"fx_graph_cache": False, "cpp.threads": 1} | (options or {})),
        torch._functorch.config.patch(enable_autograd_cache=False),
        mock.patch.object(debug, "log_ir_pre_fusion", before_fusion),
        mock.patch.object(debug, "log_ir_post_fusion", after_fusion),
        torch.set_grad_enabled(backward),
    ):
        result = torch.compile(function, backend=backend, dynamic=dynamic)(*arguments)
        if backward:
            result.sum().backward()
    return found
