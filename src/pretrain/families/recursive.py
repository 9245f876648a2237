"""The recursive autoencoder."""

from typing import Any, cast

import torch
from torch import Tensor

from pretrain.data.kinds.text import TextInputs
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.base import Batch, Family, Span, Terms
from pretrain.families.common.likelihood import exact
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

    def __init__(self, span: Span, settings: Any) -> None:
        super().__init__(span, settings)
        if not isinstance(span.blocks.blocks[0], Recursive):
            raise UserError(
                "this family trains only a recursive block; use net=recursive, "
                "and with net.dense, 'stages=[unrolled,finetune]' or 'stages=[joint]'"
            )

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
        trees = []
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
