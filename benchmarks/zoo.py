"""Real architectures from transformers, torchvision and timm: small configurations with random weights."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

_VOCABULARY = 512
_BATCH = 2


@dataclass
class Specimen:
    model: Any
    inputs: dict[str, Any]
    """Keyword arguments of the model."""

    def loss(self, inputs: dict[str, Any]) -> Any:
        """The forward half of a training step."""
        result = self.model(**inputs)
        if isinstance(result, torch.Tensor):
            return result.square().mean()
        return result.loss if result.get("loss") is not None else result.last_hidden_state.square().mean()


@cache
def import_torchvision() -> Any:
    """A torchvision built for CUDA cannot load its C++ ops beside a CPU torch, and its import needs their schemas."""
    try:
        return importlib.import_module("torchvision")
    except RuntimeError:
        for op in ("nms", "qnms"):
            torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        return importlib.import_module("torchvision")


def _tokens(length: int = 64) -> Any:
    return torch.randint(3, _VOCABULARY, (_BATCH, length))


def _images(size: int = 64) -> Any:
    return torch.randn(_BATCH, 3, size, size)


def _transformers(class_name: str, **settings: Any) -> Any:
    import_torchvision()  # transformers imports it if it is installed.
    model_class = getattr(importlib.import_module("transformers"), class_name)
    return model_class(model_class.config_class(**settings))


def _language(class_name: str, **settings: Any) -> Specimen:
    common = {"vocab_size": _VOCABULARY, "use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return Specimen(_transformers(class_name, **common | settings), {"input_ids": _tokens(), "labels": _tokens()})


def _stack(class_name: str, layers: int = 2, **settings: Any) -> Specimen:
    sizes = {"hidden_size": 64, "intermediate_size": 176, "num_attention_heads": 4, "num_hidden_layers": layers}
    return _language(class_name, **sizes | settings)


def _decoder(class_name: str, layers: int = 2, **settings: Any) -> Specimen:
    return _stack(class_name, layers, num_key_value_heads=2, **settings)


def _experts(class_name: str, layers: int = 2, **settings: Any) -> Specimen:
    return _decoder(class_name, layers, num_experts_per_tok=2, experts_implementation="batched_mm", **settings)


def _gpt2() -> Specimen:
    specimen = _language("GPT2LMHeadModel", n_embd=64, n_layer=8, n_head=4, n_positions=64)
    specimen.model.loss_type = "ForCausalLM"  # Otherwise it logs a warning, which breaks the graph.
    return specimen


def _encoder_decoder(layers: int) -> dict[str, int]:
    sizes = {"layers": layers, "attention_heads": 4, "ffn_dim": 128}
    return {"d_model": 64} | {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}


def _whisper() -> Specimen:
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    sizes = {"vocab_size": _VOCABULARY, "num_mel_bins": 16, "max_source_positions": 64, **_encoder_decoder(2)}
    model = _transformers("WhisperModel", use_cache=False, **ids, **sizes)
    return Specimen(model, {"input_features": torch.randn(_BATCH, 16, 128), "decoder_input_ids": _tokens(32)})


def _spectrogram_transformer() -> Specimen:
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
    model = _transformers("ASTModel", max_length=96, num_mel_bins=64, **sizes)
    return Specimen(model, {"input_values": torch.randn(_BATCH, 96, 64)})


def _torchvision(build: Callable[[Any], Any], size: int = 64) -> Specimen:
    return Specimen(build(import_torchvision().models), {"x": _images(size)})


def _timm(module: str, class_name: str, **settings: Any) -> Specimen:
    import_torchvision()
    model_class = getattr(importlib.import_module(f"timm.models.{module}"), class_name)
    return Specimen(model_class(num_classes=10, **settings), {"x": _images()})


ZOO: dict[str, Callable[[], Specimen]] = {
    # Dense language models. Fusion leaves some 27 nodes a layer, so the deep ones pass 200 nodes.
    "llama": partial(_decoder, "LlamaForCausalLM", 8),
    "gpt2": _gpt2,
    "bert": partial(_stack, "BertForMaskedLM", 8),
    "qwen3": partial(_decoder, "Qwen3ForCausalLM", 8, head_dim=16),
    "gemma2": partial(_decoder, "Gemma2ForCausalLM", 8, head_dim=16, sliding_window=32),
    "gpt_neox": partial(_stack, "GPTNeoXForCausalLM"),
    "phi": partial(_decoder, "PhiForCausalLM"),
    # Mixtures of experts
    "mixtral": partial(_experts, "MixtralForCausalLM", 4, num_local_experts=4),
    "olmoe": partial(_experts, "OlmoeForCausalLM", num_experts=4),
    # Encoder-decoders
    "t5": partial(
        _language, "T5ForConditionalGeneration", d_model=64, d_kv=16, d_ff=128, num_layers=4, num_heads=4,
        decoder_start_token_id=0,
    ),
    # Recurrent: the loop over time is unrolled
    "rwkv": lambda: Specimen(
        _transformers("RwkvModel", vocab_size=_VOCABULARY, hidden_size=64, num_hidden_layers=2, use_cache=False),
        {"input_ids": _tokens(4)},
    ),
    # Audio
    "whisper": _whisper,
    "ast": _spectrogram_transformer,
    # Vision
    "resnet": partial(_torchvision, lambda m: m.ResNet(m.resnet.BasicBlock, [1, 1, 1, 1], num_classes=10)),
    "squeezenet": partial(_torchvision, lambda m: m.squeezenet1_1(num_classes=10)),
    "densenet": partial(_torchvision, lambda m: m.DenseNet(8, (3, 3), 16, num_classes=10)),
    "mobilenet_v2": partial(
        _torchvision, lambda m: m.MobileNetV2(10, inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 2, 2]])
    ),
    "vit": partial(
        _timm, "vision_transformer", "VisionTransformer", img_size=64, patch_size=8, embed_dim=64, depth=4, num_heads=4
    ),
    "swin": partial(
        _timm, "swin_transformer", "SwinTransformer", img_size=64, embed_dim=32, depths=(2, 2), num_heads=(2, 4),
        window_size=4,
    ),
    "convnext": partial(_timm, "convnext", "ConvNeXt", depths=(1, 1, 1, 1), dims=(16, 32, 64, 128)),
    "mlp_mixer": partial(_timm, "mlp_mixer", "MlpMixer", img_size=64, patch_size=8, num_blocks=3, embed_dim=64),
}  # fmt: skip


def build(name: str) -> Specimen:
    """In training mode, and the same every time."""
    torch.manual_seed(0)
    specimen = ZOO[name]()
    specimen.model.train()
    return specimen
