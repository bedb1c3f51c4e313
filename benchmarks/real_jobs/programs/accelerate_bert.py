"""Trains a small BERT classifier in a loop of its own with accelerate, with gradient accumulation and clipping."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertForSequenceClassification, get_linear_schedule_with_warmup

accelerator = Accelerator(gradient_accumulation_steps=2, cpu=not torch.cuda.is_available())
torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
config = BertConfig(vocab_size=2048, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes)
model = BertForSequenceClassification(config)
rows = 48 * accelerator.num_processes
loader = DataLoader(TensorDataset(torch.randint(2048, (rows, 128)), torch.randint(2, (rows,))), 8, shuffle=True)
optimizer = torch.optim.AdamW(model.parameters())
schedule = get_linear_schedule_with_warmup(optimizer, 1, 10)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
for tokens, labels in loader:
    with accelerator.accumulate(model):
        loss = model(tokens, labels=labels).loss
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    accelerator.print(accelerator.gather(loss.detach()).mean().item())
accelerator.end_training()
