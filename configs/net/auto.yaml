# Convolutional for images, dense otherwise.
block: auto
widths: auto
dense: []
activation: relu
batch_norm: auto
kernel: auto
pool: 2
options: {}
