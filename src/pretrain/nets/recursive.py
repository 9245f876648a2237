"""A recursive network, which merges a sentence's words in pairs until one vector is left."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.errors import UserError
from pretrain.nets.activations import ACTIVATIONS
from pretrain.nets.blocks import Block, BlockSpec, Shape

# Keeps the length of a parent from being divided by zero.
MIN_NORM = 1e-6
# Word vectors start short, so that a word that training seldom meets adds little noise.
WORD_LENGTH = 0.1
DEFAULT_WIDTH = 32


class Parse(NamedTuple):
    """A batch of trees. With L words to a row, the words are nodes 0 to L − 1, and merge t makes
    node L + t.
    """

    # (rows, 2L − 1, width)
    nodes: Tensor
    # (rows, L − 1, 2): the two nodes that each merge joins, and their shares of its words.
    children: Tensor
    shares: Tensor
    # (rows, 1): how many words are not padding. A row has one merge fewer.
    lengths: Tensor

    @property
    def real(self) -> Tensor:
        """(rows, 2L − 1): whether each node is part of its sentence's tree."""
        places = torch.arange(self.children.shape[1] + 1, device=self.lengths.device)
        return torch.cat([places < self.lengths, places[1:] < self.lengths], 1)

    def mean(self, values: Tensor) -> Tensor:
        """The mean over each tree's nodes of `values`, which has a vector for every node."""
        return (values * self.real[..., None]).sum(1) / (2 * self.lengths - 1)


class Recursive(Block):
    """A parent is tanh(W[c₁; c₂] + b) at unit length (Socher et al. 2011).

    The adjacent pair that a linear decoder rebuilds best is merged first, so the decoder belongs to
    the block. The code is the root beside the mean of all nodes, and is twice `width` long.
    """

    decodable = False

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(spec)
        if not spec.vocabulary:
            raise UserError(
                "a recursive block reads sentences; use text, one of net.widths, "
                "and net.dense for any blocks above it"
            )
        self.words = nn.Embedding(spec.vocabulary, spec.width)
        nn.init.normal_(self.words.weight, std=WORD_LENGTH / math.sqrt(spec.width))
        self.encoder = nn.Linear(2 * spec.width, spec.width)
        self.decoder = nn.Linear(spec.width, 2 * spec.width)
        nn.init.zeros_(self.encoder.bias)
        nn.init.zeros_(self.decoder.bias)
        self.activation = ACTIVATIONS["linear"]
        self.out_shape = (2 * spec.width,)

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        return super().layout(net.fill(widths=[DEFAULT_WIDTH]), shape)

    @property
    def multiply_adds(self) -> int:
        # Each merge scores two pairs, and is then computed once more for its gradient.
        return 5 * self.in_shape[0] * self.encoder.weight.numel()

    def compose(self, pairs: Tensor) -> Tensor:
        """The parent of each pair of children, given as (..., 2, width)."""
        return F.normalize(self.encoder(pairs.flatten(-2)).tanh(), dim=-1, eps=MIN_NORM)

    def errors(self, parents: Tensor, pairs: Tensor, shares: Tensor) -> Tensor:
        """The squared error of each rebuilt pair, with each child weighted by its share."""
        return ((self.decoder(parents).view_as(pairs) - pairs).square().sum(-1) * shares).sum(-1)

    def parse(self, ids: Tensor) -> Parse:
        places = torch.arange(1, ids.shape[1] + 1, device=ids.device)
        lengths = (places * (ids != 0)).amax(1, keepdim=True).clamp_min(1)
        if ids.is_cpu:
            # A GPU keeps every column, so that its step has one shape and can be replayed.
            ids = ids[:, : max(2, int(lengths.max()))]
        words = self.words(ids)
        # Rounding to bf16 would change which pair is best.
        with torch.autocast("cuda" if ids.is_cuda else "cpu", enabled=False):
            nodes, children, shares = self._merge_greedily(words, lengths)
            if torch.is_grad_enabled():
                nodes = self._with_gradients(words, nodes, children)
        return Parse(nodes, children, shares, lengths)

    def pre_activation(self, x: Tensor) -> Tensor:
        parse = self.parse(x)
        nodes, lengths, words = parse.nodes, parse.lengths, parse.children.shape[1] + 1
        root = pick(nodes, torch.where(lengths > 1, words + lengths - 2, 0))[:, 0]
        return torch.cat([root, parse.mean(nodes)], 1)

    @torch.no_grad()
    def _merge_greedily(self, words: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All rows merge in step. Once a row has its root, it makes nodes that nothing reads.

        Gap g lies before word g, and a merge closes one gap. Each gap knows the nodes on its two
        sides and the open gaps beyond them, so a merge leaves only two new pairs to score.
        """
        count, length, _ = words.shape
        nodes = F.pad(words, (0, 0, 0, length - 1))
        gaps = torch.arange(length + 1, device=words.device).expand(count, -1)
        # For each gap: the left node, the right node, the gap before and the gap after.
        links = torch.stack([gaps - 1, gaps, gaps - 1, gaps + 1], 2).clamp(0, length)

        def score(gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            sides, beyond = pick(links, gaps).chunk(2, 2)
            sizes = (beyond - gaps[..., None]).abs().to(words.dtype)
            shares, pairs = F.normalize(sizes, p=1, dim=2), pick(nodes, sides)
            parents = self.compose(pairs)
            costs = self.errors(parents, pairs, shares)
            return costs.masked_fill((gaps == 0) | (gaps >= lengths), math.inf), parents, shares

        rows = torch.arange(count, device=words.device)[:, None]
        costs, parents, shares = score(gaps)
        closed = []
        for node in range(length, 2 * length - 1):
            gap = costs.argmin(1, keepdim=True)
            closed.append(gap)
            costs.scatter_(1, gap, math.inf)
            nodes[:, node] = pick(parents, gap)[:, 0]
            ends = pick(links, gap)[:, 0, 2:]
            before, after = ends.chunk(2, 1)
            name = torch.full_like(gap, node)
            links[rows, before, 1::2] = torch.stack([name, after], 2)
            links[rows, after, ::2] = torch.stack([name, before], 2)
            costs[rows, ends], parents[rows, ends], shares[rows, ends] = score(ends)
        # Nothing writes to a gap once it is closed, so it still describes its merge.
        order = torch.cat(closed, 1)
        return nodes, pick(links, order)[..., :2], pick(shares, order)

    def _with_gradients(self, words: Tensor, nodes: Tensor, children: Tensor) -> Tensor:
        """The same nodes, as a function of the words and the encoder."""
        before_tanh = self.encoder(pick(nodes, children).flatten(2))
        return _ThroughStructure.apply(words, before_tanh, nodes, children, self.encoder.weight)


class _ThroughStructure(torch.autograd.Function):
    """Backpropagation through structure (Goller and Küchler 1996), from the root down.

    Autograd would copy the gradient of all nodes at every merge, at a cost of length squared.
    """

    @staticmethod
    def forward(
        ctx: Any, words: Tensor, before_tanh: Tensor, nodes: Tensor, children: Tensor, w: Tensor
    ) -> Tensor:
        ctx.save_for_backward(before_tanh, children, w)
        return nodes.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        before_tanh, children, weight = ctx.saved_tensors
        count, merges, width = before_tanh.shape
        squashed = before_tanh.tanh()
        norms = squashed.norm(dim=2, keepdim=True).clamp_min(MIN_NORM)
        parents, slopes = squashed / norms, (1 - squashed.square()) / norms
        gradient, of_merges = gradient.clone(), torch.empty_like(before_tanh)
        targets = children[..., None].expand(-1, -1, -1, width)
        for t in reversed(range(merges)):
            above, parent = gradient[:, merges + 1 + t], parents[:, t]
            # Scaling to unit length passes on only the part at right angles to the parent.
            across = above - parent * (above * parent).sum(1, keepdim=True)
            of_merges[:, t] = across * slopes[:, t]
            below = (of_merges[:, t] @ weight).view(count, 2, width)
            gradient.scatter_add_(1, targets[:, t], below)
        return gradient[:, : merges + 1], of_merges, None, None, None


def pick(table: Tensor, index: Tensor) -> Tensor:
    """table[r, index[r, ...]] for each row r of a table of shape (rows, entries, width)."""
    starts = torch.arange(len(table), device=table.device) * table.shape[1]
    return F.embedding(index + starts.view(-1, *[1] * (index.dim() - 1)), table.flatten(0, 1))
