"""Results as frames that a person can read: named columns, and what tells the rows apart."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from pretrain.data.kinds import Inputs
from pretrain.data.readers.sources import Source
from pretrain.training.tasks import Classification, Task


def predictions(task: Task, classes: Sequence[str] | None, output: Tensor) -> dict[str, np.ndarray]:
    """The columns of `Model.predict`, from the network's output."""
    decoded = task.decode(output).numpy()
    if not (classes and isinstance(task, Classification)):
        return {"prediction": decoded}
    chances = zip(classes, task.probabilities(output).numpy().T, strict=True)
    labels = np.array(classes, object)[decoded]
    return {"prediction": labels} | {f"p({name})": column for name, column in chances}


def labelled(
    columns: Mapping[str, np.ndarray], inputs: Inputs, source: Source, data: object = None
) -> pd.DataFrame:
    """The images' files, the `columns`, and a table's ids; with the index of a frame as `data`."""
    files = {"file": source.files} if source.files else {}
    ids = {
        f"{name} (input)" if name in columns else name: column
        for name, column in identifiers(inputs, source).items()
    }
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame({**files, **columns, **ids}, index)


def identifiers(inputs: Inputs, source: Source) -> dict[str, pd.api.extensions.ExtensionArray]:
    """The columns of `source` that training took for ids, as they were typed."""
    table = source.annotations
    names = [table.find(name) for name in inputs.identifiers if table.has(name)]
    return {name: table.frame[name].array for name in names}
