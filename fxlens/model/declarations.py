"""Facts that no graph records. They come from `--declare`, from the page, or from capture."""

from msgspec import Struct


class RankDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    owns: str | None = None
    current: str | None = None


class OpDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    writes: list[int] | None = None
    syncs: bool | None = None
    uses_current_device: bool | None = None
    workspace_bytes: int | None = None


class WorkspaceDeclaration(Struct, omit_defaults=True, forbid_unknown_fields=True):
    requested_bytes: int | None = None
    effective_bytes: int | None = None
    contexts: int | None = None

    @property
    def context_bytes(self) -> int | None:
        """What each context has, which is what was asked for unless the declaration says otherwise."""
        return self.requested_bytes if self.effective_bytes is None else self.effective_bytes


class Declarations(Struct, omit_defaults=True, forbid_unknown_fields=True):
    rank: int | None = None
    ranks: dict[int, RankDeclaration] = {}
    ops: dict[str, OpDeclaration] = {}
    """By target, without `torch.ops.` and the overload."""
    workspace: WorkspaceDeclaration | None = None
