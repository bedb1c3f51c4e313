"""One training step of a small decoder-only transformer."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY, LENGTH = 128, 4, 1000, 128


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        by_head = (*x.shape[:2], HEADS, WIDTH // HEADS)
        query = self.query(x).view(by_head).transpose(1, 2)
        key = self.key(x).view(by_head).transpose(1, 2)
        value = self.value(x).view(by_head).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.mix(attended.transpose(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.expand = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.shrink = nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.shrink(functional.silu(self.gate(x)) * self.expand(x))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(WIDTH), Attention()
        self.feed_forward_norm, self.feed_forward = nn.RMSNorm(WIDTH), FeedForward()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.feed_forward(self.feed_forward_norm(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens[:, :-1])
        for layer in self.layers:
            x = layer(x)
        return functional.cross_entropy(self.head(x).flatten(0, 1), tokens[:, 1:].flatten())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.compile(Transformer())(torch.randint(VOCABULARY, (8, LENGTH + 1))).backward()
