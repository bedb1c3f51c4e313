import torch

from planners.facts.aliasing import storages
from tests.corpus import compiled_graph
from tests.planners.memory.traced import printed


def test_without_shapes_values_share_a_storage_exactly_when_they_do_in_a_run():
    def function(x):
        y = x.sin()
        row = y.t()[0]
        half = y.chunk(2)[1]
        half.mul_(2)
        return row + 1, y.sort()[0].detach(), x[[0, 1]], x.view(-1)

    module = torch.fx.symbolic_trace(function)
    run = torch.fx.Interpreter(module, garbage_collect_values=False)
    run.run(torch.randn(4, 4))
    tensors = {node.name: value for node, value in run.env.items() if torch.is_tensor(value)}
    graph = printed(module)
    found = storages(graph)
    for name, tensor in tensors.items():
        sharers = {other for other in tensors if found.of[other] == found.of[name]}
        assert sharers == {other for other, value in tensors.items() if torch._C._is_alias_of(value, tensor)}
    assert found.writes == {graph.index.position["mul_"]: ["sin"]}


def test_a_scheduler_buffer_that_overwrites_another_shares_its_storage():
    graph = compiled_graph("mutation")
    found = storages(graph)
    assert found.of["buf2"] == "buf1"
    assert found.writes[graph.index.position["op2"]] == ["buf1"]
    assert {"arg0_1", "arg5_1"} <= {name for names in found.writes.values() for name in names}
