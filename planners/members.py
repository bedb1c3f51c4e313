"""The nodes inside a fused node."""

from collections.abc import Iterator

from fxlens.model import Node


def members_of(node: Node) -> Iterator[Node]:
    """The unfused nodes inside a fused one, however deeply they are grouped."""
    waiting = node.members[::-1]
    while waiting:
        member = waiting.pop()
        if member.members:
            waiting += member.members[::-1]
        else:
            yield member


def unfused(node: Node) -> list[Node]:
    """Its members, or itself if it has none."""
    return list(members_of(node)) if node.members else [node]


def with_members(node: Node) -> list[Node]:
    return [node, *members_of(node)]
