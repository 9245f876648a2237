"""One class for each kind of input: fitted on training rows, and saved as JSON."""

from pretrain.data.kinds.image import ImageInputs
from pretrain.data.kinds.table import TableInputs

Preprocessing = ImageInputs | TableInputs
