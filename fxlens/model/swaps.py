"""What a run on fake tensors made up or replaced. Its figures are predictions, and these are their assumptions."""

from enum import StrEnum

from msgspec import Struct

from fxlens.model.identity import SourceLine


class SwapKind(StrEnum):
    MATH_ATTENTION = "math_attention"
    SHAPE = "shape"
    PIPELINE = "pipeline"
    ROUTING = "routing"
    VALUE = "value"
    DEVICE = "device"
    BACKEND = "backend"
    ATTENTION = "attention"
    DROPOUT = "dropout"
    AUTOCAST = "autocast"
    FOREACH = "foreach"
    INDUCTOR = "inductor"
    SYNC_BATCH_NORM = "sync_batch_norm"
    LOSS_SCALE = "loss_scale"
    PINNED_MEMORY = "pinned_memory"
    WEIGHTS = "weights"
    FILE = "file"
    UNKNOWN = "unknown"
    """A kind that only a later fxlens knows."""

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]

    @property
    def is_warning(self) -> bool:
        """Whether the prediction may be far from the job's own peak because of it."""
        return self in (SwapKind.MATH_ATTENTION, SwapKind.SHAPE, SwapKind.PIPELINE)

    @classmethod
    def _missing_(cls, value: object) -> "SwapKind":
        return cls.UNKNOWN


_SENTENCES = {
    SwapKind.MATH_ATTENTION: "attention took the math path, which keeps length x length scores, for a reason that a GPU"
    " would not have, so the peak may be far too high",
    SwapKind.SHAPE: "a size depends on values that were not computed, so it is a guess",
    SwapKind.PIPELINE: "only this rank's stages of the pipeline ran, and the others were taken to keep the shapes that"
    " they are sent; the last stage, which holds the logits, may need more",
    SwapKind.ROUTING: "the indices from a top-k, a sort or an argmax were made up, and spread evenly",
    SwapKind.VALUE: "the script read a made-up value",
    SwapKind.DEVICE: "the CPU and its kernels stood in for the GPU, so what the script moves back to the host still"
    " counts as GPU memory",
    SwapKind.BACKEND: "a fake process group stood in for the other ranks",
    SwapKind.ATTENTION: "attention ran as a fused kernel, as on a GPU",
    SwapKind.DROPOUT: "dropout kept a mask of one byte an element, as on a GPU",
    SwapKind.AUTOCAST: "the CPU's autocast stood in for CUDA's, with CUDA's float32 ops added",
    SwapKind.FOREACH: "the optimizer was offered the foreach kernels, as on a GPU",
    SwapKind.INDUCTOR: "Inductor generated code for the CPU, and a GPU's may fuse differently",
    SwapKind.SYNC_BATCH_NORM: "BatchNorm stood in for SyncBatchNorm",
    SwapKind.LOSS_SCALE: "GradScaler found no overflow",
    SwapKind.PINNED_MEMORY: "host memory was not pinned",
    SwapKind.WEIGHTS: "weights were not read from their files",
    SwapKind.FILE: "the script's changes to files were discarded",
    SwapKind.UNKNOWN: "something was replaced that only a later fxlens can name",
}


class Swap(Struct, omit_defaults=True, frozen=True):
    """One thing that a fake run replaced. It is recorded once for each line of the program at which it happened."""

    kind: SwapKind
    source: SourceLine | None = None


def swaps_by_kind(swaps: list[Swap]) -> dict[SwapKind, list[SourceLine]]:
    """Gives the lines at which each kind happened. Those that bear most on the peak come first."""
    kinds = {swap.kind for swap in swaps}
    return {
        kind: [swap.source for swap in swaps if swap.kind is kind and swap.source] for kind in SwapKind if kind in kinds
    }
