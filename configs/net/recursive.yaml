defaults: [auto, _self_]

block: recursive
