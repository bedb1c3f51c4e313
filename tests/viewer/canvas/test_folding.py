import random

import pytest

from tests.viewer.graphs import LAYERS, chain, decoder, fold, groups, without_module_paths
from viewer.canvas.folding import MOST_PARTS, Group, longest_repeat


def slots(group):
    for part in group.parts:
        yield from slots(part) if isinstance(part, Group) else [part]


def with_random_modules(seed):
    chance = random.Random(seed)
    graph = chain(chance.randrange(1, 900))
    module = None
    for node in graph.nodes:
        if chance.random() < 0.2:
            module = ".".join(chance.choices(["a", "b", "0", "1", "2", ""], k=chance.randrange(5))) or None
        node.module = module
    return graph


@pytest.mark.parametrize(
    "make",
    [decoder, lambda: without_module_paths(decoder()), lambda: chain(20_000)]
    + [lambda seed=seed: with_random_modules(seed) for seed in range(25)],
)
def test_every_node_is_in_one_place_and_no_group_is_crowded(make):
    folding = fold(make())
    assert list(slots(folding.root)) == list(range(len(folding.positions)))
    every = [folding.root, *groups(folding.root)]
    assert max(len(group.parts) for group in every) <= 3 * MOST_PARTS
    assert len({group.id for group in every}) == len(every)


def test_layers_fold_into_one_group_with_their_count():
    (stack,) = [part for part in fold(decoder()).root.parts if isinstance(part, Group) and part.layers > 1]
    assert (stack.label, stack.layers) == (f"layers.0–{LAYERS - 1}", LAYERS)


def test_layers_are_found_without_module_paths():
    stacks = [part for part in fold(without_module_paths(decoder())).root.parts if isinstance(part, Group)]
    assert [stack.layers for stack in stacks if stack.kind != "stretch"] == [LAYERS]


def test_the_stacks_of_a_forward_and_a_backward_stay_at_the_top_among_many_loose_nodes():
    def ops(name, count):
        return [f"{name}{number}" for number in range(count)]

    targets = ops("a", 20) + ops("forward", 15) * 30 + ops("loss", 30) + ops("backward", 25) * 30 + ops("z", 20)
    graph = chain(len(targets))
    for node, target in zip(graph.nodes, targets, strict=True):
        node.target = target
    root = fold(graph).root
    assert [part.layers for part in root.parts] == [1, 30, 1, 30, 1]
    assert list(slots(root)) == list(range(len(targets)))


def test_a_module_group_holds_just_that_module():
    folding = fold(decoder())
    layer = next(group for group in groups(folding.root) if group.label == "layers.5")
    expected = [node.name for node in folding.nodes if (node.module or "").startswith("layers.5")]
    assert [folding.nodes[slot].name for slot in slots(layer)] == expected


def test_parameters_fold_into_their_users_and_arguments_do_not():
    graph = decoder()
    boxed = {node.name for node in fold(graph).nodes if node.op == "placeholder"}
    assert boxed == {"tokens"}


def test_nothing_repeats_in_distinct_ops():
    assert longest_repeat([str(number) for number in range(500)]) is None
