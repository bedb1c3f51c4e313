"""Trains Lightning's demo Transformer, with gradient accumulation, clipping and a validation check."""

import lightning
import torch
from lightning.pytorch.demos import Transformer
from torch.utils.data import DataLoader, TensorDataset


class LanguageModel(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = Transformer(vocab_size=2048, ninp=128, nhid=256, nlayers=2, dropout=0.0)

    def loss(self, batch: list[torch.Tensor], name: str) -> torch.Tensor:
        tokens, targets = batch
        loss = torch.nn.functional.nll_loss(self.model(tokens, targets), targets.view(-1))
        self.log(name, loss, prog_bar=True)
        return loss

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.loss(batch, "loss")

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.loss(batch, "validation loss")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


lightning.seed_everything(0)
model = LanguageModel()
data = TensorDataset(torch.randint(2048, (64, 64)), torch.randint(2048, (64, 64)))
trainer = lightning.Trainer(max_steps=3, accumulate_grad_batches=2, gradient_clip_val=1.0)
trainer.fit(model, DataLoader(data, 8), DataLoader(data, 8))
