"""Semi-supervised embedding: neighbours, and views of one row, get similar codes."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from pretrain.config.data import NO_HINTS
from pretrain.config.schema import Auto, Fraction
from pretrain.data.augmentation import augment_images
from pretrain.data.rows import Rows
from pretrain.errors import UserError
from pretrain.families.base import Batch, Family, Span, Terms
from pretrain.families.common.likelihood import exact, full_precision
from pretrain.families.common.neighbours import input_graph, nearest_neighbours
from pretrain.nets.noise import chance, chance_like, chance_patches, masked

PATCHES_PER_SIDE = 3
# What each `auto` stands for, by the kind of input.
ROWS = {"neighbours": 5, "noise": 0.1, "temperature": 0.5, "hidden": 0, "crop": 0.0, "colour": 0.0}
GREY_IMAGES = ROWS | {"neighbours": 15, "hidden": 256}
# Photographs that are near in pixels share a background more often than a subject, so they are
# paired with views of themselves.
COLOUR_IMAGES = {
    "neighbours": 0,
    "noise": 0.0,
    "temperature": 0.2,
    "hidden": 256,
    "crop": 0.5,
    "colour": 0.5,
}
# Distances between token ids mean nothing, so a sentence is paired with itself, less some words.
SENTENCES = ROWS | {"neighbours": 0, "noise": 0.3}


def defaults_for(span: Span) -> Mapping[str, float]:
    if span.kind == "image":
        return GREY_IMAGES if span.blocks.in_shape[0] == 1 else COLOUR_IMAGES
    return SENTENCES if span.kind in ("text", "words") else ROWS


class Embedding(Family):
    """Each row is paired with a neighbour or with itself, both augmented and masked anew.

    margin       ‖fᵢ − fⱼ‖² for a pair, max(0, m − ‖fᵢ − fₖ‖)² for a random k (Weston et al. 2008);
    contrastive  the cross-entropy of finding the partner in the batch by cosine (Chen et al. 2020).

    f is a normalised projection of the code. The first graph is of the inputs' principal
    components, and each of `rebuilds` later ones of the projections.
    """

    class Settings(Family.Settings):
        loss: Literal["contrastive", "margin"]
        neighbours: NonNegativeInt | Auto
        own_share: Annotated[float, Field(ge=0, le=1)]
        rebuilds: NonNegativeInt
        noise: Fraction | Auto
        projection: PositiveInt
        temperature: PositiveFloat | Auto
        margin: PositiveFloat
        hidden: NonNegativeInt | Auto = 0
        crop: Fraction | Auto = 0
        colour: Fraction | Auto = 0

    graph: Tensor

    def __init__(self, span: Span, settings: Any) -> None:
        if span.kind == "patches":
            raise UserError(
                "neighbours are whole rows, and this block trains on patches; "
                "use another net or family"
            )
        defaults = defaults_for(span)
        settings = settings.but(**{k: defaults[k] for k in ROWS if getattr(settings, k) == "auto"})
        super().__init__(span, settings)
        width, layers = span.blocks.feature_count, []
        if settings.hidden:
            # The loss then throws away detail here, rather than in the top block.
            layers = [nn.Linear(width, settings.hidden), nn.BatchNorm1d(settings.hidden), nn.ReLU()]
        self.projection = nn.Sequential(
            *layers,
            nn.Linear(settings.hidden or width, settings.projection, bias=False),
            # Rectified codes all point one way; centred, their angles can tell them apart.
            nn.BatchNorm1d(settings.projection, affine=False),
        )
        self.views = NO_HINTS.but(crop=settings.crop, colour=settings.colour)
        self.register_buffer("graph", torch.empty(0, 0, dtype=torch.long), persistent=False)
        self.clean: Rows | None = None

    @property
    def elements(self) -> int:
        return 1

    def project(self, x: Tensor) -> Tensor:
        """The projection of each row's code, scaled to a mean squared length of 1."""
        projected = self.projection(self.span.blocks.features(x))
        return full_precision(projected) / math.sqrt(self.settings.projection)

    def prepare(self, rows: Rows) -> None:
        self.clean = rows

    @property
    def replayable(self) -> bool:
        # Partners are read within the step.
        return self.clean is not None and self.clean.on_device

    @property
    def replay_tested(self) -> bool:
        # Augmenting the partners inside a recorded step has not been run on a GPU.
        return self.span.kind not in ("image", "signal")

    @property
    def refreshes(self) -> int:
        return self.settings.rebuilds if self.settings.neighbours else 0

    def refresh(self) -> None:
        assert self.clean is not None
        points = self.clean.map(self.project).tensor()
        points = F.normalize(points) if self.settings.loss == "contrastive" else points
        graph = nearest_neighbours(points, self.settings.neighbours)
        self.graph.resize_as_(graph).copy_(graph)

    def partners(self, index: Tensor) -> Tensor:
        # Rows held out for validation are not in the graph.
        if not (self.training and self.settings.neighbours):
            return index
        if not self.graph.numel():
            # Built only now, because a resumed stage gets its graph from the checkpoint.
            assert self.clean is not None
            self.graph = input_graph(self.clean, self.settings.neighbours).to(index.device)
        column = torch.randint(self.graph.shape[1], index.shape, device=index.device)
        own = chance(self.settings.own_share, index.shape, index.device)
        return torch.where(own > 0, index, self.graph[index, column])

    def loss(self, batch: Batch) -> Terms:
        x = torch.cat([batch.x, batch.rows[self.partners(batch.index)]])
        if self.sees_images and self.views.active:
            x = augment_images(x, self.views, None)
        if x.dim() == 4:
            side = math.ceil(min(x.shape[2:]) / PATCHES_PER_SIDE)
            x = masked(x, chance_patches(self.settings.noise, x, side))
        else:
            x = masked(x, chance_like(self.settings.noise, x))
        first, second = self.project(x).chunk(2)
        if self.settings.loss == "margin":
            return margin_terms(first, second, self.settings.margin)
        with exact():
            return {"contrast": contrastive_loss(first, second, self.settings.temperature)}

    def finish(self, head: nn.Linear | None) -> None:
        # Copies of the model must not copy the data.
        self.clean = None


def margin_terms(first: Tensor, second: Tensor, margin: float) -> Terms:
    """Batches are shuffled, so the next row's partner is a random row."""
    apart = ((first - second.roll(1, 0)).square().sum(1) + 1e-12).sqrt()
    return {
        "attraction": (first - second).square().sum(1).mean(),
        "repulsion": (margin - apart).relu().square().mean(),
    }


def contrastive_loss(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    points = F.normalize(torch.cat([first, second]))
    own = torch.arange(len(points), device=points.device)
    similarities = (points @ points.T / temperature).masked_fill(own[:, None] == own, -math.inf)
    return F.cross_entropy(similarities, own.roll(len(first)))
