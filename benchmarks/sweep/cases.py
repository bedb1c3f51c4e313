"""The runs of the sweep. Each architecture gets two, and together they cover every combination."""

from typing import NamedTuple

RANKS = 2


class Case(NamedTuple):
    model: str
    """A key of `benchmarks.zoo.ZOO`."""
    words: tuple[str, ...]
    """training or inference, static or dynamic, and perhaps checkpointed and parallel."""

    @property
    def name(self) -> str:
        return "-".join((self.model, *self.words))


_RUNS = {
    "llama": ("training static checkpointed parallel", "inference dynamic"),
    "gpt2": ("training dynamic", "inference static"),
    "bert": ("training static", "inference dynamic parallel"),
    "qwen3": ("training static parallel", "inference dynamic"),
    "gemma2": ("training static checkpointed", "inference static parallel"),
    "gpt_neox": ("training dynamic checkpointed", "inference static"),
    "phi": ("training dynamic parallel", "inference static"),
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
    "mlp_mixer": ("training dynamic", "inference static"),
}
CASES = [Case(model, tuple(run.split())) for model, runs in _RUNS.items() for run in runs]
