"""Random partitions and random in-place rewrites of small traced graphs. PyTorch says which of them are faults."""

import itertools
from random import Random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.reinplace import reinplace
from torch.fx.passes.split_module import split_module
from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

import fxlens
from fxlens.capturing.fx_graphs import fx_graph
from fxlens.capturing.live import bundle_of, with_partitions
from planners import dependency
from planners.dependency.regrouping import regroup
from tests.planners.dependency.real import calls, copy_of

aten = torch.ops.aten
# None of these hides a change of its input, as relu or a product with zero would.
UNARY = {aten.sin.default: aten.sin_.default, aten.asinh.default: aten.asinh_.default}
BINARY = {aten.add.Tensor: aten.add_.Tensor, aten.mul.Tensor: aten.mul_.Tensor}
IN_PLACE = UNARY | BINARY
VIEWS = (torch.t, torch.detach, lambda x: x[:2], lambda x: x[2:], lambda x: x[1:3], lambda x: x.chunk(2)[1])


def inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(4, 4, generator=generator, dtype=torch.float64) + 0.5 for _ in range(2)]


def traced(seed, writes=False):
    def program(*values):
        chance, values = Random(seed), list(values)
        for _ in range(10):
            x, roll = chance.choice(values[-4:]), chance.random()
            if roll < 0.25 and x.shape == (4, 4):
                values.append(chance.choice(VIEWS)(x))
            elif roll < 0.4:
                values.append(x.clone())
            elif roll < 0.55 and writes:
                x.add_(0.25)
            elif roll < 0.75:
                values.append(chance.choice(list(UNARY))(x))
            else:
                values.append(chance.choice(list(BINARY))(x, chance.choice([y for y in values if y.shape == x.shape])))
        return values[-1], *chance.sample(values[2:], 2)

    return make_fx(program)(*inputs())


def is_refused(module, labels, splitter):
    module = copy_of(module)
    try:
        if splitter is split_module:
            split_module(module, None, lambda node: labels.get(node.name, node.name))
        else:
            groups = dict.fromkeys(labels.values())
            fuse_by_partitions(module, [{n: None for n in calls(module) if labels.get(n.name) == g} for g in groups])
    except (AssertionError, RuntimeError) as error:
        assert "cycle" in str(error)
        return True
    return False


@pytest.mark.parametrize("splitter", [split_module, fuse_by_partitions])
def test_a_cycle_is_reported_exactly_when_pytorch_refuses_the_partitions(splitter):
    verdicts = []
    for seed in range(20):
        module, chance = traced(seed), Random(seed)
        for _ in range(4):
            labels = {node.name: chance.choice("ABC") for node in calls(module) if chance.random() < 0.7}
            (graph,) = with_partitions(bundle_of(module), module, labels).graphs
            result = dependency.check(graph)
            verdicts.append(is_refused(module, labels, splitter))
            assert not result.not_checked
            assert {finding.rule for finding in result.findings} == ({"partition-cycle"} if verdicts[-1] else set())
    assert 15 < sum(verdicts) < 65


def test_pytorch_accepts_each_remedy_and_no_fewer_moves_would_do():
    sizes = []
    for seed in range(25):
        module, chance = traced(seed), Random(seed)
        names = [node.name for node in calls(module)]
        labels = {name: chance.choice("AB") for name in names if chance.random() < 0.9}
        if not is_refused(module, labels, split_module):
            continue
        edges = [(node.name, user.name) for node in calls(module) for user in node.users if user.op != "output"]
        remedy = regroup(names, edges, labels)
        sizes.append(len(remedy.moves))

        def moved(moves, labels=labels):
            return {name: label for name, label in (labels | moves).items() if label}

        pieces = [piece for found in remedy.pieces.values() for piece in found]
        split = {name: f"piece{number}" for number, piece in enumerate(pieces) for name in piece}
        for moves in (remedy.moves, remedy.removals or remedy.moves, split):
            assert not is_refused(module, moved(moves), split_module)
        if len(remedy.moves) == 2:
            for name, to in itertools.product(names, (None, "A", "B")):
                assert is_refused(module, moved({name: to}), split_module)
    assert {1, 2} <= set(sizes)


def outcome(module):
    """The results and the inputs after a call, or None if PyTorch refuses a write that overlaps its operand."""
    module.recompile()
    given = inputs()
    try:
        return [*module(*given), *given]
    except RuntimeError as error:
        assert "single memory location" in str(error)
        return None


def retarget(module, node):
    node.target = IN_PLACE[node.target]


def replace_node(module, node):
    with module.graph.inserting_after(node):
        new = module.graph.call_function(IN_PLACE[node.target], node.args)
    node.replace_all_uses_with(new, propagate_meta=True)
    module.graph.erase_node(node)


def drop_copy(module, node):
    node.replace_all_uses_with(node.args[0])
    module.graph.erase_node(node)


def copy_to_view(module, node):
    node.target, node.kwargs = aten.alias.default, {}


REWRITES = {
    retarget: IN_PLACE,
    replace_node: IN_PLACE,
    drop_copy: [aten.clone.default],
    copy_to_view: [aten.clone.default],
}


def unsafe_writes(before, module):
    result = dependency.check_edit(before, fx_graph(module), ())
    assert not result.not_checked
    return result.findings


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_is_reported_exactly_when_it_changes_the_numbers(rewrite, seeds=40):
    verdicts = []
    for seed in range(seeds):
        original = traced(seed, writes=REWRITES[rewrite] is not IN_PLACE or seed % 2)
        original.graph.eliminate_dead_code()
        expected, chance = outcome(original), Random(seed)
        for count in (1, 1, 2):
            module = copy_of(original)
            before = fx_graph(module)
            candidates = [node for node in calls(module) if node.target in REWRITES[rewrite]]
            for node in chance.sample(candidates, min(count, len(candidates))):
                rewrite(module, node)
            found = outcome(module)
            changed = found is None or not all(
                torch.allclose(a, b, 1e-12, 0) for a, b in zip(found, expected, strict=True)
            )
            verdicts.append(changed)
            rules = {finding.rule for finding in unsafe_writes(before, module)}
            assert rules == ({"unsafe-mutation"} if changed else set()), f"{seed}: {original.code}{module.code}"
    assert 5 < sum(verdicts) < len(verdicts) - 5


def test_pytorchs_own_reinplacing_is_reported_only_where_it_changes_the_numbers():
    rewritten = 0
    for seed in range(15):
        module = traced(seed)
        module.graph.eliminate_dead_code()
        before, expected = fx_graph(module), outcome(module)
        found = outcome(reinplace(module, *inputs()))
        rewritten += any(node.target in IN_PLACE.values() for node in calls(module))
        changed = found is None or not all(map(torch.allclose, found, expected))
        assert bool(unsafe_writes(before, module)) == changed, module.code
    assert rewritten > 5


def zeroes_a_row(x):
    doubled = x * 2
    doubled[0].zero_()
    return doubled + 1


def updates_its_input(x):
    x.mul_(2)
    result = x.t().sin()
    x[0].add_(1)
    return result


def writes_in_vain(x):
    doubled = x * 2
    result = doubled.sin()
    doubled.zero_()
    return result


def reads_on_both_sides(x):
    doubled = x * 2
    first = doubled.sin()
    doubled.add_(1)
    return first + doubled.sin()


def uses_halves(x):
    halves = (x * 2).chunk(2)
    return halves[0].sin() + halves[1]


def drop_unused(module):
    module.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))


def merge_sines(module):
    sines = module.graph.find_nodes(op="call_method", target="sin")
    for node in sines[1:]:
        node.replace_all_uses_with(sines[0])
        module.graph.erase_node(node)


def sines_in_place(module):
    for node in module.graph.find_nodes(op="call_method", target="sin"):
        node.target = "sin_"


def functionalise(module):
    return make_fx(torch.func.functionalize(module))(torch.ones(4, 4))


@pytest.mark.parametrize("run", [drop_unused, merge_sines, sines_in_place, functionalise])
@pytest.mark.parametrize("program", [zeroes_a_row, updates_its_input, writes_in_vain, reads_on_both_sides, uses_halves])
def test_a_pass_over_writes_fails_exactly_when_it_changes_the_numbers(program, run):
    def results(function):
        x = torch.arange(16.0).view(4, 4)
        return torch.cat([function(x).flatten(), x.flatten()])

    module = make_fx(program)(torch.ones(4, 4)) if run is functionalise else torch.fx.symbolic_trace(program)
    try:
        module, is_reported = fxlens.check_pass(module, run), False
    except AssertionError:
        is_reported = True
    module.recompile()
    assert is_reported != torch.equal(results(module), results(program))


def test_a_finding_without_shapes_says_what_it_took_for_a_view():
    def program(x):
        return x.reshape(-1).sin(), x

    with pytest.raises(AssertionError, match="This assumes that reshape and x overlap"):
        fxlens.check_pass(torch.fx.symbolic_trace(program), sines_in_place)


def swap_last_calls(module):
    *_, first, second, _ = module.graph.nodes
    second.append(first)


@pytest.mark.parametrize(
    ("program", "run"),
    [
        (lambda x: x.to(torch.float64).sin(), sines_in_place),
        (lambda x: (x.double().sin(), x.cos()), sines_in_place),
        (lambda x: (x.double().add_(1), x.cos()), swap_last_calls),
    ],
)
def test_a_write_behind_a_cast_of_unknown_dtype_only_warns(program, run):
    with pytest.warns(UserWarning, match="a fault only if x already has the dtype"):
        module = fxlens.check_pass(torch.fx.symbolic_trace(program), run)
    module.recompile()

    def is_changed(dtype):
        new, old = torch.ones(2, dtype=dtype), torch.ones(2, dtype=dtype)
        return str((module(new), new)) != str((program(old), old))

    assert is_changed(torch.float64) and not is_changed(torch.float32)
