"""A backend's pass runs a product in bfloat16, and leaves float32 on record for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx


def products_in_bfloat16(module: fx.GraphModule) -> None:
    for product in module.graph.find_nodes(op="call_function", target=torch.mm):
        for operand in product.all_input_nodes:
            with module.graph.inserting_before(product):
                cast = module.graph.call_method("bfloat16", (operand,))
            cast.meta["example_value"] = operand.meta["example_value"].bfloat16()
            product.replace_input_with(operand, cast)  # The bug: the product's own record stays as it was.
    module.recompile()


def backend(module: fx.GraphModule, examples: list[torch.Tensor]) -> Callable[..., Any]:
    products_in_bfloat16(module)
    return module


def scores(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return torch.mm(queries, keys.t()).softmax(-1)


if __name__ == "__main__":
    torch.compile(scores, backend=backend)(torch.randn(32, 64), torch.randn(32, 64))
