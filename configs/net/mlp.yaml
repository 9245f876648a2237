defaults: [auto, _self_]

block: dense
