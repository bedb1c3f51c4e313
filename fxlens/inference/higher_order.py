"""The results of higher-order ops. A subgraph arrives as a function that infers its nodes."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_map_only

from fxlens.inference.allowed import Function, NotInferred
from fxlens.inference.values import shapes


def _fresh(results: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.empty_like, results)


def _stacked(results: Any, length: int) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.new_empty((length, *tensor.shape)), results)


def _cond(_: Any, if_true: Function, if_false: Function, operands: Any) -> Any:
    results = if_true(*operands)
    if shapes(results) != shapes(if_false(*operands)):
        raise NotInferred("the shapes of its two branches differ")
    return _fresh(results)


def _while_loop(test: Function, body: Function, carried: Any, others: Any) -> Any:
    test(*carried, *others)
    if not all(isinstance(each, torch.Tensor) for each in carried):
        raise NotInferred("it carries a number whose final value depends on the data")
    return _fresh(body(*carried, *others))


def _map(body: Function, mapped: Any, others: Any) -> Any:
    return _stacked(body(*(tensor[0] for tensor in mapped), *others), len(mapped[0]))


def _scan(body: Function, start: Any, scanned: Any, others: Any) -> Any:
    results = body(*start, *(tensor[0] for tensor in scanned), *others)
    return (*_fresh(results[: len(start)]), *_stacked(results[len(start) :], len(scanned[0])))


def _with_autocast(_: str, dtype: Any, enabled: bool, cache: Any, body: Function, *args: Any) -> Any:
    with torch.autocast("cpu", dtype, enabled, cache):
        return body(*args)


def _flex_attention(query: torch.Tensor, _: Any, value: torch.Tensor, *__: Any) -> Any:
    rows = query.shape[:-1]
    output = (
        torch.empty_like(query) if value.shape[-1] == query.shape[-1] else query.new_empty((*rows, value.shape[-1]))
    )
    return output, query.new_empty(rows, dtype=torch.float32), query.new_empty(rows, dtype=torch.float32)


def _rng_state() -> torch.Tensor:
    with unset_fake_temporarily():
        size = torch.get_rng_state().shape
    return torch.empty(size, dtype=torch.uint8)


def _autograd_function(forward: Function, _: Any, *args: Any, **settings: Any) -> Any:
    """Runs the forward of an autograd function.

    Older releases pass a context first, and say so by naming `args_tensor_mask`.
    """
    return (forward(None, *args) if "args_tensor_mask" in settings else forward(*args))[0]


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "map_impl": _map,
    "scan": _scan,
    "associative_scan": lambda _, scanned, *__: _fresh(scanned),
    "flex_attention": _flex_attention,
    "autograd_function_apply": _autograd_function,
    "run_and_save_rng_state": lambda op, *args, **kwargs: (_rng_state(), op(*args, **kwargs)),
    "run_with_rng_state": lambda _, op, *args, **kwargs: op(*args, **kwargs),
    "wrap_with_autocast": _with_autocast,
    **dict.fromkeys(
        ("wrap", "tag_activation_checkpoint", "wrap_activation_checkpoint"), lambda body, *args, **_: body(*args)
    ),
    "wrap_with_set_grad_enabled": lambda _, body, *args: body(*args),
    "invoke_subgraph": lambda body, _, *args: body(*args),
    "control_deps": lambda _, body, *args: body(*args),
    "hints_wrapper": lambda body, args, *_, **__: body(*args),
}
