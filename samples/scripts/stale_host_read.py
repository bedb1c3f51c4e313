"""An embedding table in host memory is updated by a kernel, and the host takes its norm straight away."""

from typing import Any

import torch
import torch._dynamo.variables.streams  # Registers torch.ops.streams.

from samples.scripts.fake_gpu import save, tensor


@torch.library.custom_op("embedding::gather", mutates_args=())
def gather(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return table[ids.cpu()].to(ids.device)


@torch.library.custom_op("embedding::scatter", mutates_args=("table",))
def scatter(table: torch.Tensor, ids: torch.Tensor, rows: torch.Tensor) -> None:
    table[ids.cpu()] = rows.cpu()


gather.register_fake(lambda table, ids: ids.new_empty((*ids.shape, table.shape[1]), dtype=table.dtype))


def main(sync: bool) -> None:
    def update_embeddings(table: Any, ids: Any, gradient: Any) -> Any:
        rows = gather(table, ids)
        scatter(table, ids, rows - 0.01 * gradient)
        if sync:
            torch.ops.streams.synchronize_stream(0)
        return table.square().sum().sqrt()

    save(update_embeddings, tensor(20_000, 128, device="cpu"), tensor(4096, dtype=torch.long), tensor(4096, 128))


if __name__ == "__main__":
    main(sync=False)
