"""The recursive autoencoder."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.stages import StageName
from pretrain.data.kinds.text import TextInputs
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.base import Batch, Family, Span, Terms
from pretrain.families.common.likelihood import exact, full_precision
from pretrain.families.exhibits import Exhibit, Tree, Trees
from pretrain.nets.recursive import Recursive, pick

SHOWN_TREES = 4
# The report shows the sentences whose number of tokens is nearest to this.
SHOWN_LENGTH = 9


class RecursiveAutoencoder(Family):
    """The mean over a tree's merges of Σ (nᵢ/n) ‖cᵢ − ĉᵢ‖² (Socher et al. 2011).

    ĉᵢ is child i as rebuilt from its parent, and nᵢ/n its share of the parent's words. The
    children count as constants where they are the target; otherwise the cheapest way to a low error
    is for every word to get the same vector.
    """

    class Settings(Family.Settings):
        every_node: bool

    def __init__(self, span: Span, settings: Any) -> None:
        super().__init__(span, settings)
        if not isinstance(span.blocks.blocks[0], Recursive):
            raise UserError(
                "this family trains only a recursive block; use net=recursive, "
                "and with net.dense, no layerwise stage"
            )

    @classmethod
    def for_stage(cls, stage: StageName, span: Span, settings: Any) -> Family:
        kind = EveryNode if stage == "joint" and settings.every_node else RecursiveAutoencoder
        return kind(span, settings)

    @property
    def block(self) -> Recursive:
        return cast(Recursive, self.span.blocks.blocks[0])

    @property
    def elements(self) -> int:
        return 1

    def errors(self, x: Tensor) -> Tensor:
        """Each sentence's mean error; 0 for a single word."""
        parse = self.block.parse(x)
        merges = parse.children.shape[1]
        pairs = pick(parse.nodes.detach(), parse.children)
        with exact():
            errors = self.block.errors(parse.nodes[:, -merges:], pairs, parse.shares)
        return (errors * parse.real[:, -merges:]).sum(1) / (parse.lengths[:, 0] - 1).clamp_min(1)

    def loss(self, batch: Batch) -> Terms:
        return {"reconstruction": self.errors(batch.x).mean()}

    def evaluate(self, rows: Rows) -> dict[str, float]:
        return {"merge_error": rows.mean(lambda x: {"errors": self.errors(x)})["errors"].item()}

    @torch.no_grad()
    def trees(self, x: Tensor, sentences: list[list[str]]) -> list[Tree]:
        """The tree of each row, with the tokens of its sentence as leaves."""
        trees: list[Tree] = []
        for tokens, merges in zip(sentences, self.block.parse(x).children.tolist(), strict=True):
            nodes: dict[int, Tree] = dict(enumerate(tokens))
            for node, (left, right) in enumerate(merges[: len(tokens) - 1], len(merges) + 1):
                nodes[node] = (nodes.pop(left), nodes.pop(right))
            trees.extend(nodes.values())
        return trees

    def exhibits(self, x: Tensor) -> list[Exhibit]:
        inputs = cast(TextInputs, self.span.inputs)
        x = x[((x != 0).sum(1) - SHOWN_LENGTH).abs().argsort(stable=True)[:SHOWN_TREES]]
        caption = "The pair that the network rebuilds best is merged first. It knows no grammar."
        return [Trees("Trees", caption, self.trees(x, [inputs.tokens(row) for row in x]))]


class EveryNode(RecursiveAutoencoder):
    """The autoencoder in `joint`, where one softmax predicts the sentence's label at every node.

    A sentence's output is the mean of its nodes' outputs zₙ. The mean of the nodes' losses is the
    loss of that output plus a gap that needs no label: mean(logsumexp zₙ) − logsumexp(mean zₙ), or
    for a number, the variance of the zₙ.
    """

    owns_head = True

    def __init__(self, span: Span, settings: Any) -> None:
        super().__init__(span, settings)
        if len(span.blocks) > 1:
            raise UserError(
                "every_node classifies the tree's own nodes, with no block above them; "
                "use 'net.dense=[]' or family.every_node=false"
            )
        self.top = nn.Linear(self.block.spec.width, span.outputs)
        nn.init.zeros_(self.top.weight)
        nn.init.zeros_(self.top.bias)

    def predict(self, x: Tensor) -> Tensor:
        parse = self.block.parse(x)
        outputs = full_precision(self.top(parse.nodes))
        mean = parse.mean(outputs)
        if self.span.outputs > 1:
            gap = parse.mean(outputs.logsumexp(2, keepdim=True))[:, 0] - mean.logsumexp(1)
        else:
            gap = parse.mean((outputs - mean[:, None]).square())
        return _AddToLoss.apply(mean, gap.mean())

    def finish(self, head: nn.Linear | None) -> None:
        """The head reads the mean of the nodes, which is the second half of the code."""
        assert head
        head.weight.copy_(F.pad(self.top.weight, (self.block.spec.width, 0)))
        head.bias.copy_(self.top.bias)


class _AddToLoss(torch.autograd.Function):
    """Returns `output`, and adds `term` to whatever loss is then taken of it.

    The gap belongs to the supervised loss, which the control has too. As one of the family's own
    terms, it would be switched off in the control, and would pass for a gain from reconstruction.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, term: Tensor) -> Tensor:
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())
