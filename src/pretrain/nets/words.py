"""The bag-of-words block, the default for text."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.config.net import NetConfig
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.nets.blocks import Block, BlockSpec, Dense, Shape

# Pairs of tokens are too many to list, so they are hashed into this many buckets.
PAIR_BUCKETS = 2**18
# Multiples of this share of the buckets lie evenly spread, so that pairs seldom collide.
GOLDEN_SHARE = 0.6180339887
COLUMNS = 8192
COUNTED_ROWS = 100_000


class BagOfWords(Block):
    """A dense layer over the TF-IDF of a sentence's tokens and pairs of adjacent tokens.

    `prepare` gives a column to each of the `columns` terms that occur in the most rows. A family
    trains the dense layer on the TF-IDF rows, as it would on a table.
    """

    decodable = False
    core_kind = "words"
    core_is_whole = True
    # For each term, its column. Terms without one share a last column, which is dropped.
    column: Tensor
    idf: Tensor

    def __init__(self, spec: BlockSpec, columns: int = COLUMNS) -> None:
        super().__init__(spec)
        if not spec.vocabulary:
            raise UserError("a bag of words needs text; use net=auto, or set data.kind=text")
        # A small vocabulary has few terms to keep or to tell apart.
        self.buckets = min(PAIR_BUCKETS, 16 * spec.vocabulary)
        columns = min(columns, 4 * spec.vocabulary)
        self.dense = Dense(
            BlockSpec(
                (columns,),
                spec.width,
                spec.activation,
                spec.batch_norm,
                standardise=spec.standardise,
            )
        )
        self.out_shape = self.dense.out_shape
        terms = spec.vocabulary + self.buckets
        self.register_buffer("column", torch.zeros(terms, dtype=torch.int32))
        self.register_buffer("idf", torch.ones(columns))

    @classmethod
    def layout(cls, net: NetConfig, shape: Shape) -> NetConfig:
        """Only the first block reads tokens; any further widths are dense blocks."""
        net = net.fill(widths=[256])
        net = net.but(widths=net.widths[:1], dense=[*net.widths[1:], *net.dense])
        return super().layout(net, shape)

    def terms(self, tokens: Tensor) -> Tensor:
        """The numbers of each row's tokens and pairs, with 0 wherever padding takes part."""
        tokens = tokens.long()
        first, second = tokens[:, :-1], tokens[:, 1:]
        stride = int(GOLDEN_SHARE * self.buckets) | 1
        pairs = self.spec.vocabulary + (first * stride + second) % self.buckets
        return torch.cat([tokens, torch.where(second > 0, pairs, 0)], 1)

    def prepare(self, rows: Rows) -> None:
        rows = rows.spaced(COUNTED_ROWS)
        counts = torch.zeros_like(self.column, dtype=torch.long)
        for tokens in rows.chunks():
            terms = self.terms(tokens).sort(1).values
            # A term counts once in a row.
            distinct = terms[terms != F.pad(terms, (1, -1))]
            counts += distinct.bincount(minlength=len(counts))
        counts, common = (
            part[: len(self.idf)] for part in counts.sort(descending=True, stable=True)
        )
        columns = torch.arange(len(self.idf), device=rows.device)
        self.column.fill_(len(self.idf))
        self.column[common] = torch.where(counts > 0, columns, len(self.idf)).int()
        self.idf.copy_(1 + ((1 + len(rows)) / (1 + counts)).log())
        self.dense.prepare(self.core_rows(rows))

    def tf_idf(self, tokens: Tensor) -> Tensor:
        """Rows of length 1. A term counts once, however often it occurs in the row."""
        columns = self.column[self.terms(tokens)].long()
        empty = self.idf.new_zeros(tokens.shape[0], len(self.idf) + 1)
        return F.normalize(empty.scatter_(1, columns, 1.0)[:, :-1] * self.idf)

    def pre_activation(self, x: Tensor) -> Tensor:
        return self.dense.pre_activation(self.tf_idf(x))

    @property
    def core(self) -> Block:
        return self.dense

    def core_rows(self, rows: Rows) -> Rows:
        return rows.map(self.tf_idf)
