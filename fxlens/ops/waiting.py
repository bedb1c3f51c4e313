"""The ops that make streams, ranks or the host wait for one another."""

CONTROL_DEPS = "higher_order.control_deps"
"""Wraps an op in order to give it dependencies that its arguments do not show."""
_COLLECTIVE_NAMESPACES = ("_c10d_functional.", "c10d_functional.", "_c10d_functional_autograd.")
# By name, since the target of a user's own `self.streams[0]` starts with "streams." too.
_STREAM_OPS = {"fork", "join", "record_event", "record_stream", "wait_event", "wait_stream", "sync_dealloc"}
_STREAM_OPS |= {"synchronize_device", "synchronize_event", "synchronize_stream"}
DEVICE_SYNCS = {f"torch.{backend}.synchronize" for backend in ("cuda", "xpu", "accelerator")}


def is_collective(target: str) -> bool:
    return target.startswith(_COLLECTIVE_NAMESPACES)


def is_stream_op(target: str) -> bool:
    return target.startswith("streams.") and target.split(".")[1] in _STREAM_OPS


def is_sync(target: str) -> bool:
    return is_stream_op(target) or target in DEVICE_SYNCS
