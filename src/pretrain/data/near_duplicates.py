"""Finding copies of an image that were saved again, so that they stay on one side of a split.

Two images are copies if they differ little for their own contrast, and also far less than other
images differ from them. The second test keeps a crowd of similar images, such as handwritten ones
or the frames of a fixed camera, from being chained together.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pretrain.data.readers.sources import Source
from pretrain.data.rows import Rows

# Images are compared at this size, at which the artefacts of compression have averaged out.
SIDE = 16
# Neighbours are searched on this many principal axes, found from this many images.
AXES, AXIS_ROWS = 8, 1000
# An image may have up to this many copies that are not exact.
NEIGHBOURS = 16
# Copies differ by at most these shares of their contrast and of the last neighbour's distance.
SHARE_OF_CONTRAST, SHARE_OF_NEIGHBOUR = 0.15, 0.25
BATCH_VALUES = 2**19


def near_duplicates(sources: Sequence[Source]) -> np.ndarray:
    """A number for each row of all `sources`, which copies of one image share."""
    total = sum(map(len, sources))
    forms = {source.form[:2] for source in sources}
    if len(forms) > 1 or sources[0].kind != "image" or total < 3:
        return np.arange(total)
    from scipy.spatial import KDTree

    thumbnails = Thumbnails(sources)
    # Equal points would make the tree slow, so the first stands for the others.
    points, first, inverse = np.unique(
        thumbnails.projected(), axis=0, return_index=True, return_inverse=True
    )
    if len(points) < 3:
        return np.arange(total)
    tree = KDTree(points)

    def neighbours(among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # An approximate search is enough, since a copy is far nearer than any other image.
        found = tree.query(points[among], range(2, min(count + 1, len(points)) + 1), eps=1)[1]
        return found, *thumbnails.compare(first[among], first[found])

    # One neighbour shows which few images need a closer look.
    _, distances, contrast = neighbours(np.arange(len(points)), 1)
    suspects = np.flatnonzero(distances[:, 0] <= SHARE_OF_CONTRAST * contrast)
    leaders = np.arange(len(points))
    if len(suspects):
        found, distances, contrast = neighbours(suspects, NEIGHBOURS)
        limit = np.minimum(SHARE_OF_CONTRAST * contrast, SHARE_OF_NEIGHBOUR * distances[:, -1])
        copies = np.where(distances <= limit[:, None], found, suspects[:, None])
        leaders[suspects] = np.minimum(suspects, copies.min(1))
    return _roots(leaders)[inverse.ravel()]


def _roots(leaders: np.ndarray) -> np.ndarray:
    while (leaders[leaders] != leaders).any():
        leaders = leaders[leaders]
    return leaders


class Thumbnails:
    """Small versions of the images of several sources, made on demand."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.parts = [Rows(np.asanyarray(source.inputs)) for source in sources]
        self.starts = np.cumsum([0, *map(len, sources)])
        self.batch = max(1, BATCH_VALUES // self.parts[0].size)

    def __getitem__(self, index: np.ndarray) -> Tensor:
        part = np.searchsorted(self.starts, index, side="right") - 1
        images = [
            rows[torch.from_numpy(index[part == k] - self.starts[k])].float()
            for k, rows in enumerate(self.parts)
        ]
        x = torch.cat(images)[np.argsort(np.argsort(part, kind="stable"))].nan_to_num(0, 0, 0)
        size = (min(SIDE, x.shape[2]), min(SIDE, x.shape[3]))
        return F.adaptive_avg_pool2d(x, size).flatten(2)

    def _batches(self, index: np.ndarray, rows_each: int = 1) -> list[np.ndarray]:
        return np.array_split(index, 1 + min(len(index) - 1, len(index) * rows_each // self.batch))

    def projected(self) -> np.ndarray:
        """Every image on the principal axes of the mean of its channels."""
        everything = np.arange(self.starts[-1])
        spaced = everything[:: max(1, len(everything) // AXIS_ROWS)]
        sample = torch.cat([self[batch].mean(1) for batch in self._batches(spaced)]).double()
        sample = sample - sample.mean(0)
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -AXES:]
        return torch.cat(
            [self[b].mean(1).double() @ axes for b in self._batches(everything)]
        ).numpy()

    def compare(self, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The root mean square distance of each row from its `others`, and its own contrast."""
        distances, contrasts = [], []
        for batch in self._batches(np.arange(len(rows)), others.shape[1]):
            x = self[rows[batch]]
            theirs = self[others[batch].ravel()].unflatten(0, (len(batch), -1))
            distances.append((theirs - x[:, None]).square().mean((2, 3)).sqrt())
            contrasts.append(x.var(2, correction=0).mean(1).sqrt())
        return torch.cat(distances).numpy(), torch.cat(contrasts).numpy()
