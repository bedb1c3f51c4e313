"""The runs of the sweep. Each architecture is compiled in two ways, and trained for two steps eagerly and compiled."""

from typing import NamedTuple

RANKS = 2
_SLOW_WITH_SYMBOLS = ("whisper", "resnet", "squeezenet", "densenet", "swin")


class Case(NamedTuple):
    model: str
    """A key of `benchmarks.zoo.ZOO`, or `mutating` for a program that writes in place."""
    words: tuple[str, ...]
    """training or inference, static or dynamic, and perhaps checkpointed and parallel.

    For whole steps they are `steps`, what is compiled, and the backend.
    """

    @property
    def name(self) -> str:
        return "-".join((self.model, *self.words))

    @property
    def is_steps(self) -> bool:
        return self.words[0] == "steps"

    @property
    def is_mutating(self) -> bool:
        return self.model == "mutating"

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
_MUTATING = ("custom-op", "cache-static", "cache-dynamic", "scatters", "swap", "adamw-foreach", "sgd")
# Inductor's kernels must be built for a whole step, which is slow, so it gets one model of each family.
_COMPILED_STEPS = {
    "blocks inductor": ("llama", "vit"),
    "whole inductor": ("gpt_neox", "olmoe", "resnet", "convnext"),
    "blocks aot_eager": ("gpt2", "bert", "qwen3", "gemma2", "mixtral", "t5", "swin", "mobilenet_v2"),
    "whole aot_eager": ("phi", "rwkv", "whisper", "ast", "squeezenet", "densenet", "mlp_mixer"),
}
CASES = [
    *(Case(model, tuple(run.split())) for model, runs in _RUNS.items() for run in runs),
    *(Case("mutating", (name,)) for name in _MUTATING),
    *(Case(model, ("steps", "eager")) for model in _RUNS),
    *(Case(model, ("steps", *way.split())) for way, models in _COMPILED_STEPS.items() for model in models),
]
