# A vision transformer. One number for `pool` is the side of a patch.
defaults: [auto, _self_]

block: transformer
activation: gelu
