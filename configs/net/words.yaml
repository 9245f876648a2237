defaults: [auto, _self_]

block: words
