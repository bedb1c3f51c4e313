"""Trains a small Llama with the Trainer of transformers, with gradient accumulation and checkpointing."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
sizes = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(vocab_size=2048, use_cache=False, **sizes))
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(2048, (64, 128))]
arguments = TrainingArguments(
    "checkpoints",
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    max_steps=3,
    logging_steps=1,
    save_steps=1,
    report_to=[],
    use_cpu=not torch.cuda.is_available(),
)
Trainer(model=model, args=arguments, train_dataset=data).train()
