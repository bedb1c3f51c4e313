"""The programs that make_scheduler.py compiles. Each returns a function and its arguments."""

import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.scheduler import FusedSchedulerNode

collectives = torch.ops._c10d_functional


def mlp():
    layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 128), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(128, 10)), torch.randn(128, 64)


def mutation():
    """A decoding step that writes into its inputs and scatters into an intermediate."""

    def decode(x, weight, cache, slots, groups, usage):
        before = x @ cache.t()
        cache[slots] = x @ weight
        attention = (x @ cache.t() - before).softmax(-1)
        pooled = torch.zeros(48, 512)
        pooled.index_add_(0, groups, attention)
        pooled[slots % 48] = before
        result = (pooled * usage) @ cache
        usage.mul_(0.9).add_(attention.sum(0))
        return result

    matrices = (torch.randn(rows, 64) for rows in (32, 64, 512))
    return decode, *matrices, torch.arange(32), torch.randint(48, (32,)), torch.ones(512)


def multi_output():
    """Kernels that return several tensors, of which some are never read."""

    def summarise(x, weight):
        projected = x @ weight
        ranked, positions = projected.sort(dim=1)
        largest, _ = projected.topk(8, dim=1)
        basis, triangle = torch.linalg.qr(ranked)
        running, _ = basis.cummax(dim=0)
        return running @ triangle, positions[:, :4], largest.sum(1), triangle.t()

    return summarise, torch.randn(256, 32), torch.randn(32, 96)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(64, 64) for _ in range(3))
        self.feed = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))

    def forward(self, x):
        weights = (self.query(x) @ self.key(x).t()).softmax(-1)
        return self.feed(x + weights @ self.value(x))


def dynamic_shapes(tokens):
    """Some buffers grow with the number of tokens, and some with its square."""
    x = torch.randn(tokens, 64)
    torch._dynamo.mark_dynamic(x, 0)
    return Attention(), x


def self_loop():
    """The two updates fuse into a node that keeps a weak dependency on a buffer of its own."""

    def step(x, total):
        x.mul_(x.sum())
        total.add_(x)

    return step, torch.randn(64, 64), torch.zeros(64, 64)


def fuse_first_and_last(nodes):
    """A fusion pass with a bug: it does not ask what must run between the two."""
    first, *between, last = nodes
    fused = FusedSchedulerNode.fuse(first, last)
    fused.scheduler.name_to_fused_node.update({first.get_name(): fused, last.get_name(): fused})
    return [fused, *between]


def fusion_cycle():
    return lambda x, weight: (x.sin() @ weight).cos(), torch.randn(64, 64), torch.randn(64, 64)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


def transformer():
    model = nn.Sequential(nn.Embedding(128, 64), Block(64, 4), nn.Linear(64, 128))

    def loss(tokens, targets):
        return F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())

    return loss, torch.randint(128, (4, 64)), torch.randint(128, (4, 64))


class Tower(nn.Module):
    def __init__(self, hidden, width):
        super().__init__()
        self.table = nn.Embedding(200, 32)
        self.up, self.down = nn.Linear(32, hidden, bias=False), nn.Linear(hidden, width, bias=False)
        self.cross, self.gate = nn.Linear(width, 8, bias=False), nn.Linear(width, 8, bias=False)

    def forward(self, bag):
        return self.down(self.up(self.table(bag).mean(1)).relu())


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = [(64, 128), (96, 96), (128, 80), (256, 64), (384, 48), (512, 16)]
        self.towers = nn.ModuleList(Tower(*shape) for shape in shapes)
        self.head = nn.Linear(8 * len(shapes), 1)

    def forward(self, bags):
        vectors = [tower(bag) for tower, bag in zip(self.towers, bags, strict=True)]
        votes = sum(tower.gate(vector) for tower, vector in zip(self.towers, vectors, strict=True))
        gate = votes.mean(1, keepdim=True).sigmoid()
        crossed = [tower.cross((vector * gate).tanh()) for tower, vector in zip(self.towers, vectors, strict=True)]
        return self.head(torch.cat(crossed, 1)).sigmoid()


def towers():
    """The towers differ in size, so the order of the nodes decides the peak."""
    return Recommender(), [torch.randint(200, (256, 12)) for _ in range(6)]


def collectives_waited():
    """Every kind of collective kernel, each waited for before its result is read."""

    def step(a, b, w):
        results = [
            collectives.all_reduce(a @ w, "sum", "0"),
            collectives.all_gather_into_tensor(a, 2, "0"),
            collectives.reduce_scatter_tensor(b, "sum", 2, "0"),
            collectives.all_to_all_single(a, [4, 4], [4, 4], "0"),
            collectives.broadcast(b.sin(), 0, "0"),
            *collectives.all_reduce_coalesced([a @ b, b @ w], "sum", "0"),
            *collectives.all_gather_into_tensor_coalesced([b, w], 2, "0"),
            *collectives.reduce_scatter_tensor_coalesced([a, w], "sum", 2, "0"),
        ]
        return [collectives.wait_tensor(result) @ w for result in results]

    return step, *(torch.randn(8, 8) for _ in range(3))


def collectives_not_waited():
    """Four products read a result that nothing waits for. Of each coalesced pair, one is waited for."""

    def step(a, b, w):
        reduced = collectives.all_reduce_coalesced([a @ w, b @ w], "sum", "0")
        gathered = collectives.all_gather_into_tensor_coalesced([a, w], 2, "0")
        return (
            collectives.all_reduce(a @ b, "sum", "0") @ b,
            collectives.all_gather_into_tensor(w, 2, "0") @ w,
            collectives.wait_tensor(reduced[0]) @ w,
            reduced[1] @ w,
            collectives.wait_tensor(gathered[0]) @ w,
            gathered[1] @ w,
        )

    return step, *(torch.randn(8, 8) for _ in range(3))
