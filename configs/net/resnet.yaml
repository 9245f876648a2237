defaults: [auto, _self_]

block: resnet
