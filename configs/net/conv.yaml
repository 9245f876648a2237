defaults: [auto, _self_]

block: conv
