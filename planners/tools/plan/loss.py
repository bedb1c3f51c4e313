"""A cross entropy that is computed in chunks, so that the logits of the whole batch never exist."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from fxlens.model.sizes import ITEM_BYTES
from fxlens.ops import op_key
from planners.tools.plan.checkpointing import RNG_STATE_BYTES
from planners.tools.plan.step import END, OWN, Block, CannotPredict, Effect, Step

_PRODUCTS = ("aten.mm", "aten.addmm")
_COPIES = ("aten._to_copy", "aten.clone")
_MEAN, _SUM = 1, 2


class _Loss(NamedTuple):
    head: str
    product: int
    """The node that computes the logits."""
    last: int
    logits: list[int]
    """The blocks of forward that hold them, from the product to the log-probabilities."""
    ignore_index: int
    is_sum: bool


def chunked_loss(step: Step, blocks: list[Block], chunks: int) -> Effect:
    losses = [loss for at in step.backward_of if (loss := _loss_at(step, at))]
    if not losses or len({loss.head for loss in losses}) > 1:
        raise CannotPredict(
            "The run has no plain cross entropy that takes its logits straight from one uncompiled linear module."
        )
    blocks = list(blocks)
    for loss in losses:
        _chunk(step, blocks, loss, chunks)
    flops = sum(step.executions[loss.product].flops or 0 for loss in losses if step.in_last_step(loss.product))
    estimate = "FSDP must have the head's weight gathered when the loss uses it" if step.is_fully_sharded else None
    return Effect(blocks, _lines(step, losses[0], chunks), flops, estimate)


def _loss_at(step: Step, last: int) -> _Loss | None:
    node = step.graph.nodes[last]
    if op_key(node.target) != "aten.nll_loss_forward" or node.args[2:4] not in ([None, _MEAN], [None, _SUM]):
        return None
    logits: list[int] = []
    at = last
    while step.reads[at] and (maker := step.blocks[step.reads[at][0]].node) < at:
        logits.insert(0, step.reads[at][0])
        at, op = maker, op_key(step.graph.nodes[maker].target)
        if op in _PRODUCTS and len(logits) > 1:
            call = next(step.calls_around(at), None)
            others = (reader for block in logits for reader in step.readers[block] if at < reader < last)
            # Another term of the loss, such as label smoothing, would be lost.
            is_alone = all(set(step.made_by.get(reader, ())) <= set(logits) for reader in others) and not any(
                reader > last and reader in step.backward_of for block in logits for reader in step.readers[block]
            )
            if call and call.module and call.type.endswith(".Linear") and is_alone and at in step.backward_of:
                ignored = node.args[4] if isinstance(node.args[4], int) else -100
                return _Loss(call.module, at, last, logits, ignored, node.args[3] == _SUM)
        if op not in (_COPIES if len(logits) > 1 else ("aten._log_softmax",)):
            break
    return None


def _chunk(step: Step, blocks: list[Block], loss: _Loss, chunks: int) -> None:
    first, last = step.backward_of[loss.last][0], step.backward_of[loss.product][-1]
    elements = _elements(step.blocks[loss.logits[0]])
    in_backward = step.made_in(first, last + 1)
    results = [at for at in in_backward if step.executions[blocks[at].node].flops]
    gone = [*loss.logits, *(at for at in in_backward if at not in results and _is_of_logits(step, at, elements))]
    narrow, wide = (-(-blocks[at].bytes // chunks) for at in (loss.logits[0], loss.logits[-1]))
    hidden = [at for at in step.reads[loss.product] if step.blocks[at].category == "activations"]
    for at in hidden:  # Whatever held the logits now holds the hidden states.
        blocks[at] = replace(blocks[at], dies=max(blocks[at].dies, blocks[loss.logits[0]].dies))
    for node in (*range(loss.product, loss.last + 1), *range(first, last + 1)):
        for at in step.scratch.get(node, ()):
            blocks[at] = replace(blocks[at], bytes=blocks[at].bytes // chunks)
    for at in gone:
        blocks[at] = replace(blocks[at], bytes=0)
    weight = sum(blocks[at].bytes for at in results if _reads_any(step, blocks[at].node, hidden))
    states = sum(blocks[at].bytes for at in results) - weight
    # The weight's gradient is summed out of place once: the sum so far, a chunk's share, and the new sum.
    during = max(3 * wide + weight + states, narrow + 2 * weight + states, 3 * weight + 2 * states // chunks)
    blocks.append(Block(narrow + 2 * wide - min(narrow, wide), loss.product + OWN, loss.last + END, "temporaries"))
    if step.device == "cpu":
        blocks.append(Block(RNG_STATE_BYTES * chunks, loss.product, first + OWN, "other"))
    blocks.append(Block(during, first, first + OWN, "temporaries"))
    blocks.append(Block(states, last + OWN, last + END, "temporaries"))  # The chunks' gradients are joined.


def _reads_any(step: Step, node: int, blocks: list[int]) -> bool:
    return any(at in blocks for at in step.reads[node])


def _elements(block: Block) -> int:
    return block.bytes // ITEM_BYTES.get(block.value.dtype or "", 4) if block.value else 0


def _is_of_logits(step: Step, at: int, elements: int) -> bool:
    """A shifted copy, as a language model makes, is a little smaller than the logits."""
    block = step.blocks[at]
    return block.category != "gradients" and math.isclose(_elements(block), elements, rel_tol=0.5)


def _lines(step: Step, loss: _Loss, chunks: int) -> list[str]:
    value = step.blocks[loss.logits[-1]].value
    dtypes = {block.value.dtype for at in loss.logits if (block := step.blocks[at]).value}
    cast = ".float()" if value and value.dtype == "f32" and len(dtypes) > 1 else ""
    lines = [
        "import torch.nn.functional as F",
        "from torch.utils.checkpoint import checkpoint",
        f"head = model.get_submodule({step.path_in_model(loss.head)!r})",
        "project, head.forward = head.forward, lambda hidden: hidden  # The model now returns hidden states.",
        "def chunked_loss(hidden, targets):  # Call this in place of cross_entropy.",
        "    def part(hidden, targets):",
        f"        logits = project(hidden){cast}",
        f"        return F.cross_entropy(logits, targets, ignore_index={loss.ignore_index}, reduction='sum')",
        f"    pairs = zip(hidden.flatten(0, -2).chunk({chunks}), targets.flatten().chunk({chunks}))",
        "    total = sum(checkpoint(part, *pair, use_reentrant=False) for pair in pairs)",
        "    return total" if loss.is_sum else f"    return total / (targets != {loss.ignore_index}).sum()",
    ]
    if step.model_type.startswith("transformers.") and step.model_type.endswith(("ForCausalLM", "LMHeadModel")):
        shifted = f"F.pad(labels[..., 1:], (0, 1), value={loss.ignore_index})"
        if loss.is_sum:  # Trainer counts the tokens of all micro-batches and ranks.
            lines += [
                "def loss_function(logits, labels, *_, num_items_in_batch=None, **__):",
                f"    targets = {shifted}",
                "    if num_items_in_batch is None:",
                f"        num_items_in_batch = (targets != {loss.ignore_index}).sum()",
                "    return chunked_loss(logits, targets) / num_items_in_batch",
                "model.loss_function = loss_function",
            ]
        else:
            lines.append(f"model.loss_function = lambda logits, labels, *_, **__: chunked_loss(logits, {shifted})")
    return lines
