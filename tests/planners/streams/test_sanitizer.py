"""Random programs on several streams, against the event model of torch.cuda._sanitizer."""

import os
import random
from collections import defaultdict

import pytest
from torch.cuda._sanitizer import EventHandler
from torch.multiprocessing.reductions import StorageWeakRef

from planners.facts.happens_before.walk import ordering_of
from tests.planners.streams.programs import aten, on, printed, streams, tensor, traced

PROGRAMS = int(os.environ.get("FXLENS_STREAM_PROGRAMS", 100))
STREAMS, EVENTS = range(3), range(10, 13)


def random_program(seed):
    def program(x, y):
        chance, live = random.Random(seed), [x, y]
        for _ in range(chance.randint(4, 12)):
            stream, (one, other) = chance.choice(STREAMS), chance.choices(live[-4:], k=2)
            with on(stream):
                match chance.choice(["new", "new", "in place", "view", "item", "sync"]):
                    case "new":
                        live.append(one + other)
                    case "in place":
                        live.append(one.mul_(other))
                    case "view":
                        live.append(one.t())
                    case "item":
                        aten._local_scalar_dense(one.sum())
            for _ in range(chance.randrange(3)):
                event, waiter = chance.choice(EVENTS), chance.choice(STREAMS)
                choices = [
                    (streams.record_event, event, stream),
                    (streams.wait_event, event, waiter),
                    (streams.wait_stream, waiter, stream),
                    (streams.synchronize_event, event),
                    (streams.synchronize_stream, waiter),
                    (streams.synchronize_device, "cuda", 0),
                ]
                op, *arguments = chance.choices(choices, [5, 5, 4, 1, 1, 0.5])[0]
                op(*arguments)
        return live[-1]

    return traced(program, tensor(4, 4), tensor(4, 4))


def first_races(module):
    """For each storage on which the sanitizer sees a race, the node at which it first does."""
    handler, first = EventHandler(), {}
    for stream in STREAMS[1:]:
        handler._handle_stream_creation(stream)
    for event in (*EVENTS, -1):
        handler._handle_event_creation(event)
    syncs = {
        "record_event": handler._handle_event_record,
        "wait_event": handler._handle_event_wait,
        "wait_stream": lambda waiter, other: (
            handler._handle_event_record(-1, other),
            handler._handle_event_wait(-1, waiter),
        ),
        "synchronize_event": handler._handle_event_synchronization,
        "synchronize_stream": handler._handle_stream_synchronization,
        "synchronize_device": lambda *device: handler._handle_device_synchronization(),
    }

    def storage(node):
        return StorageWeakRef(node.meta["val"].untyped_storage()).cdata

    for node in module.graph.nodes:
        if node.op != "call_function" or node.target.is_view:
            continue
        if node.target.namespace == "streams":
            syncs[node.target._opname](*node.args)
            continue
        stream, is_item = node.meta["custom"]["stream"], node.target is aten._local_scalar_dense.default
        writes = set() if is_item else {storage(node)}
        reads = set(map(storage, node.all_input_nodes)) - writes
        for error in handler._handle_kernel_launch(stream, reads, writes, writes, node.name, defaultdict(list)):
            first.setdefault(error.data_ptr, node.name)
        if is_item:
            handler._handle_stream_synchronization(stream)
    names = {
        node.name: storage(node) for node in module.graph.nodes if hasattr(node.meta.get("val"), "untyped_storage")
    }
    return first, names


@pytest.mark.parametrize("first_seed", range(0, PROGRAMS, 50))
def test_races_are_the_sanitizers(first_seed):
    racy = 0
    for seed in range(first_seed, first_seed + 50):
        module = random_program(seed)
        expected, storage_of = first_races(module)
        graph = printed(module)
        ordering = ordering_of(graph)
        races = ordering.races if ordering else []
        # Two nodes that clash on two storages are one finding.
        assert {storage_of[race.storage] for race in races} <= expected.keys(), seed
        assert set(expected.values()) <= {graph.nodes[race.second.position].name for race in races}, seed
        racy += bool(expected)
    assert 5 < racy < 45
