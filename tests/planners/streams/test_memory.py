import torch

from planners.memory import memory_profile
from tests.planners.streams.programs import on, printed, streams, tensor, traced


def last_alive(module, name):
    graph = printed(module)
    return graph.nodes[next(block.last for block in memory_profile(graph).blocks if block.name == name)].name


def test_a_collectives_input_lives_until_the_wait():
    def program(x):
        gathered = torch.ops._c10d_functional.all_gather_into_tensor(x.sin(), 2, "0")
        return x.cos().exp(), torch.ops._c10d_functional.wait_tensor(gathered)

    assert last_alive(traced(program, tensor(64)), "sin") == "wait_tensor"


def test_a_tensor_lent_to_another_stream_lives_until_its_own_has_waited():
    def program(x):
        lent = x.sin()
        streams.wait_stream(1, 0)
        with on(1):
            result = lent.tanh()
        other = x.cos().exp()
        streams.wait_stream(0, 1)
        return result + other

    assert last_alive(traced(program, tensor(64)), "sin") == "wait_stream_1"
