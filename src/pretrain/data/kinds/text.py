"""Sentences: token ids from a vocabulary that is learned on the training rows."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from pretrain.config.data import DEFAULT_TOKENS, MAX_TOKENS
from pretrain.data.kinds.base import Baseline, Inputs, describe
from pretrain.data.readers.sources import Source
from pretrain.data.readers.table import Table
from pretrain.data.rows import Rows
from pretrain.errors import UserError

PADDING, UNKNOWN = 0, 1
SPECIAL_TOKENS = ["[padding]", "[unknown]"]
WORD_START = "▁"
MAX_VOCABULARY = 20_000
# The vocabulary is learned from at most this many rows, spread over the training rows.
MAX_FITTED_ROWS = 200_000
# A row is cut to this many characters for each token that it may keep, before it is tokenised.
CHARACTERS_PER_TOKEN = 32
BATCH_ROWS = 2048


class TextInputs(Inputs):
    """Lower-cased text as byte-pair tokens, padded with 0 to `length`.

    A word that the training rows repeat is one token. A rare or new word is spelled in pieces,
    and so is a script without spaces.
    """

    kind: Literal["text"] = "text"
    length: int = Field(gt=0, le=MAX_TOKENS)
    vocabulary: list[str]
    merges: list[tuple[str, str]]

    shown_as = "sentences"
    reads_values = False

    @model_validator(mode="after")
    def _merges_are_known(self) -> Self:
        known = set(self.vocabulary)
        if not all({left, right, left + right} <= known for left, right in self.merges):
            raise ValueError("the merges do not match the vocabulary")
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary)

    @property
    def bounds(self) -> tuple[float, float]:
        return (0, self.vocabulary_size - 1)

    @property
    def default_block(self) -> str:
        return "words"

    @classmethod
    def fit(
        cls,
        source: Source,
        columns: Mapping[str, Any],
        train: np.ndarray,
        max_tokens: int = DEFAULT_TOKENS,
    ) -> Self:
        from tokenizers.trainers import BpeTrainer

        sample = train[:: math.ceil(len(train) / MAX_FITTED_ROWS)]
        rows = sentences(source, columns)
        texts = [rows[k][: max_tokens * CHARACTERS_PER_TOKEN] for k in sample]
        tokenizer = _tokenizer([], [])
        trainer = BpeTrainer(
            vocab_size=MAX_VOCABULARY,
            min_frequency=2,
            special_tokens=SPECIAL_TOKENS,
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        model = json.loads(tokenizer.to_str())["model"]
        fitted = cls(
            columns=columns,
            length=max_tokens,
            vocabulary=sorted(model["vocab"], key=model["vocab"].get),
            merges=model["merges"],
        )
        ids, _ = fitted._encode(texts)
        # Two at least, so that a recursive network has a pair to merge.
        return fitted.but(length=max(2, int((ids != PADDING).sum(1).max())))

    def values(self, source: Source) -> np.ndarray:
        ids, cut = self._encode(sentences(source, self.columns))
        if cut:
            source.notes.append(
                f"{source.origin}: {cut:,} of {len(ids):,} rows were cut to {self.length} tokens "
                "(the longest training row, at most data.max_tokens)"
            )
        return ids

    def _encode(self, texts: Sequence[str]) -> tuple[np.ndarray, int]:
        """The padded ids, and how many rows were cut."""
        tokenizer = _tokenizer(self.vocabulary, self.merges)
        limit = self.length * CHARACTERS_PER_TOKEN
        ids, cut = np.full((len(texts), self.length), PADDING, np.int32), 0
        for start in range(0, len(texts), BATCH_ROWS):
            batch = [text[:limit] for text in texts[start : start + BATCH_ROWS]]
            for row, encoding in enumerate(tokenizer.encode_batch_fast(batch), start):
                # An empty row gets one token, so that nothing is averaged over zero words.
                tokens = encoding.ids or [UNKNOWN]
                ids[row, : len(tokens)] = tokens[: self.length]
                if len(tokens) > self.length or len(texts[row]) > limit:
                    cut += 1
        return ids, cut

    def misses(self, fitted: Tensor, others: Tensor) -> float:
        """How many more of `others` have unknown characters, or reach the full length."""

        def share(ids: Tensor) -> float:
            return ((ids == UNKNOWN).any(1) | (ids[:, -1] != PADDING)).double().mean().item()

        return share(others) - share(fitted)

    def __call__(self, values: Tensor) -> Tensor:
        return values.long()

    def invert(self, x: Tensor) -> Tensor:
        return x.long()

    def tokens(self, row: Tensor) -> list[str]:
        """One row's tokens without padding. A piece that continues a word begins with a hyphen."""
        pieces = [self.vocabulary[k] for k in row.long().tolist() if k != PADDING]
        return [p[1:] if p.startswith(WORD_START) else f"-{p}" for p in pieces]

    def preview(self, x: Tensor) -> list[str]:
        """Each row as the network sees it: lower-cased and cut."""
        rows = ([self.vocabulary[k] for k in row if k != PADDING] for row in x.long().tolist())
        return ["".join(row).replace(WORD_START, " ").strip() for row in rows]

    def baselines(self, pool: Rows) -> dict[str, Baseline]:
        """`tfidf`: a linear model on the weighted counts of tokens and of adjacent pairs."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        def terms(row: list[int]) -> list[int]:
            tokens = [k for k in row if k != PADDING]
            return tokens + [a * self.vocabulary_size + b for a, b in pairwise(tokens)]

        vectorizer = TfidfVectorizer(analyzer=terms, sublinear_tf=True, dtype=np.float32)
        chunks = pool.spaced(MAX_FITTED_ROWS).chunks()
        vectorizer.fit(row for x in chunks for row in x.tolist())
        return {"tfidf": Baseline("linear", lambda x: vectorizer.transform(x.tolist()))}


def sentences(source: Source, columns: Mapping[str, Any]) -> list[str]:
    """The text of each row: from the one column in `columns`, or from a table's only column."""
    table = source.inputs
    if not isinstance(table, Table):
        raise UserError(f"the model takes sentences; {describe(source)}")
    if list(columns.values()) != ["text"]:
        raise UserError(f"name the column of sentences in {source.origin} with data.text")
    name = next(iter(columns))
    if not table.has(name) and (source.kind == "text" or len(table.names) == 1):
        name = table.names[0]
    return table.text(name).tolist()


def _tokenizer(vocabulary: list[str], merges: list[tuple[str, str]]) -> Any:
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    numbers = {token: k for k, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.BPE(numbers, merges, unk_token=SPECIAL_TOKENS[UNKNOWN]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=False)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Metaspace(WORD_START)]
    )
    return tokenizer
