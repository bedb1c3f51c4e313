"""The runs of the sweep. Each architecture gets two, and together they cover every combination."""

from typing import NamedTuple

RANKS = 2
_SLOW_WITH_SYMBOLS = ("whisper", "resnet", "squeezenet", "densenet", "swin")


class Case(NamedTuple):
    model: str
    """A key of `benchmarks.zoo.ZOO`."""
    words: tuple[str, ...]
    """training or inference, static or dynamic, and perhaps checkpointed and parallel."""

    @property
    def name(self) -> str:
        return "-".join((self.model, *self.words))

    @property
    def is_all_symbolic(self) -> bool:
        """`dynamic=True`. It is slow to compile, so other dynamic runs mark only the batch and the length."""
        return {"inference", "dynamic"} <= set(self.words) and self.model not in _SLOW_WITH_SYMBOLS


_RUNS = {
    "llama": ("training static checkpointed parallel", "inference dynamic"),
    "gpt2": ("training dynamic", "inference static"),
    "bert": ("training static", "inference dynamic parallel"),
    "qwen3": ("training static parallel", "inference dynamic"),
    "gemma2": ("training static checkpointed", "inference static parallel"),
    "gpt_neox": ("training dynamic checkpointed", "inference static"),
    "phi": ("training static", "inference static"),
    "mixtral": ("training static", "inference dynamic"),
    "olmoe": ("training dynamic", "inference static parallel"),
    "t5": ("training static", "inference dynamic"),
    "rwkv": ("training static", "inference dynamic"),
    "whisper": ("training static checkpointed", "inference dynamic"),
    "ast": ("training dynamic", "inference static"),
    "resnet": ("training static checkpointed", "inference dynamic"),
    "squeezenet": ("training static", "inference dynamic"),
    "densenet": ("training static", "inference dynamic"),
    "mobilenet_v2": ("training dynamic", "inference static"),
    "vit": ("training dynamic checkpointed parallel", "inference static"),
    "swin": ("training static", "inference dynamic"),
    "convnext": ("training static checkpointed", "inference dynamic"),
    # PyTorch 2.13 cannot trace the backward pass of a parallel language model with a symbolic length.
    "mlp_mixer": ("training dynamic parallel", "inference static"),
}
CASES = [Case(model, tuple(run.split())) for model, runs in _RUNS.items() for run in runs]
