"""Two whole training steps of a small transformer, with each layer compiled and AdamW."""

import torch
from transformer import LENGTH, VOCABULARY, Transformer

torch.set_num_threads(1)
model = Transformer()
for layer in model.layers:
    layer.compile(backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

for _ in range(2):
    loss = model(torch.randint(VOCABULARY, (4, LENGTH + 1)))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
