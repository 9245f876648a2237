defaults: [auto, _self_]

# No blocks to train: a linear model of the input.
block: identity
