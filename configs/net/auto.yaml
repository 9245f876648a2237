# Convolutional for images, dense otherwise.
block: auto
widths: auto
dense: []
activation: relu
batch_norm: false
kernel: 3
pool: 2
options: {}
