# The kind of input chooses the block, and the block chooses whatever else is `auto`.
block: auto
widths: auto
dense: []
activation: relu
batch_norm: auto
kernel: auto
pool: auto
dilation: 1
standardise: true
readout: auto
options: {}
