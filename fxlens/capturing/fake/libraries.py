"""Keeps Inductor from running kernels, and keeps libraries from reading or writing the contents of weights."""

import io
import os
import zipfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from fxlens.capturing.fake.files import Overlay
from fxlens.capturing.fake.gpu import is_cuda
from fxlens.capturing.fake.mode import FakeMode
from fxlens.capturing.fake.storages import map_file, mark
from fxlens.capturing.steps.intercepting import Replacements, never_compiled
from fxlens.capturing.steps.ledger import plain_tensors, tensors_in
from fxlens.model.swaps import SwapKind

_HUB_OPTIONS = ("cache_dir", "force_download", "proxies", "local_files_only", "token", "revision", "subfolder")
_MODEL_OPTIONS = ("attn_implementation", "experts_implementation")
_NOT_BUILT = ("quantization_config", "load_in_4bit", "load_in_8bit", "tp_plan", "distributed_config", "gguf_file")
_LOADING_OPTIONS = (
    "use_safetensors weights_only low_cpu_mem_usage ignore_mismatched_sizes trust_remote_code adapter_kwargs variant"
    " _from_auto _from_pipeline _commit_hash name_or_path max_memory offload_folder key_mapping state_dict"
)


class Libraries:
    def __init__(self, mode: FakeMode, replacements: Replacements, overlay: Overlay) -> None:
        self._mode, self._replacements, self._overlay = mode, replacements, overlay
        for module in (torch, torch.serialization):
            replacements.around(module, "save", self._save)
            replacements.around(module, "load", self._load)
        replacements.set(torch.UntypedStorage, "from_file", staticmethod(map_file))
        replacements.around(torch._C.ScriptModule, "save", self._write_elsewhere)
        replacements.around(torch._C.PyTorchFileWriter, "__init__", self._write_elsewhere)

    def _write_elsewhere(
        self, original: Callable[..., None], writer: Any, file: Any, *args: Any, **kwargs: Any
    ) -> None:
        """`torch.jit.save` and `torch.export.save` open their files in C++."""
        is_path = isinstance(file, (str, os.PathLike))
        original(writer, self._overlay.for_writing(file, keep=False) if is_path else file, *args, **kwargs)

    def _save(self, original: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        """Writes a sparse file, without the tensors' data, that the script can load again."""
        if isinstance(f, io.BytesIO):
            return original(obj, f, *args, **kwargs)
        self._mode.swapped(SwapKind.FILE)
        if isinstance(f, (str, os.PathLike)):
            with torch.serialization.skip_data():
                original(obj, self._overlay.for_writing(f, keep=False), *args, **kwargs)
        return None

    def _load(self, original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Maps the file, so that only what is small is ever read."""
        if isinstance(f, (str, os.PathLike)) and zipfile.is_zipfile(f := self._overlay.for_reading(f)):
            self._mode.swapped(SwapKind.WEIGHTS)
            kwargs["mmap"] = True
        loaded = original(f, "meta" if str(map_location) == "meta" else "cpu", *args, **kwargs)
        for tensor in tensors_in(loaded) if is_cuda(map_location) else ():
            self._mode.use_gpu()
            for part in plain_tensors(tensor):
                mark(part.untyped_storage(), on_gpu=True)
        return loaded

    def watch_safetensors(self, module: ModuleType) -> None:
        def save(_: Any, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
            self._mode.swapped(SwapKind.FILE)
            open(filename, "wb").close()

        def load(original: Callable[..., Any], filename: Any, device: Any = "cpu", **options: Any) -> Any:
            tensors = original(filename, "cpu", **options)
            return {name: one.to("cuda") for name, one in tensors.items()} if is_cuda(device) else tensors

        self._replacements.around(module, "save_file", save)
        self._replacements.around(module, "load_file", load)

    def watch_transformers(self, modeling: ModuleType) -> None:
        def from_pretrained(model_class: Any, name: Any, *args: Any, config: Any = None, **options: Any) -> Any:
            """Builds the model from its configuration, so that no weights are downloaded or read."""
            self._mode.swapped(SwapKind.WEIGHTS)
            hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
            chosen = {key: options.pop(key) for key in _MODEL_OPTIONS if key in options}
            dtype = options.pop("torch_dtype", None)
            dtype, device = options.pop("dtype", None) or dtype, options.pop("device_map", None)
            wants_report = options.pop("output_loading_info", False)
            for key in _LOADING_OPTIONS.split():
                options.pop(key, None)
            if config is None or isinstance(config, (str, os.PathLike)):
                config, options = model_class.config_class.from_pretrained(
                    config or name, return_unused_kwargs=True, **hub, **options
                )
            if getattr(config, "quantization_config", None) or any(map(options.get, _NOT_BUILT)):
                raise RuntimeError("A fake run cannot build a model that from_pretrained quantizes or shards.")
            if dtype in (None, "auto"):
                dtype = getattr(config, "dtype", None) or torch.get_default_dtype()
            config.name_or_path = name
            model = model_class._from_config(config, dtype=dtype, **chosen).eval()
            if device is not None and device not in ("cpu", "meta", {"": "cpu"}):
                model.to("cuda")
            report: dict[str, list[str]] = {key: [] for key in ("missing_keys", "unexpected_keys", "mismatched_keys")}
            return (model, report) if wants_report else model

        self._replacements.set(modeling.PreTrainedModel, "from_pretrained", classmethod(from_pretrained))

    def watch_inductor(self, async_compile: ModuleType) -> None:
        """The generated wrapper runs, and allocates and frees as it would. Its kernels are neither built nor run."""
        mode = self._mode

        @never_compiled
        def kernel(*args: Any) -> None:
            for tensor in tensors_in(args):
                if tensor.is_floating_point():
                    mark(tensor.untyped_storage(), made_up=True)

        def build(*_: Any, **__: Any) -> Any:
            mode.swapped(SwapKind.INDUCTOR)
            return kernel

        @never_compiled
        def allocate(shape: Any, stride: Any, dtype: torch.dtype) -> Any:
            with torch._C._DisableTorchDispatch():
                return mode.made_up(shape, stride, dtype)

        self._replacements.around(async_compile.AsyncCompile, "cpp_pybinding", build)
        self._replacements.set(torch._C._dynamo.guards, "_empty_strided_cpu", allocate)
        async_compile.config.cpp.vec_isa_ok = False  # Asking would take a C++ compiler.
        async_compile.config.compile_threads = 1
