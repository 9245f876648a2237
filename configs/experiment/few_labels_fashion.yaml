# @package _global_
# Fashion-MNIST from 1,000 labels. Neighbours often differ in class here, so no labels are spread.
defaults:
  - override /data: fashion_mnist
  - override /pinned: v020
  - override /net: conv
  - override /hints: affine

labels: [1000, 100]
seeds: 3
baselines: false
measure: error

net: {widths: [32, 64, 128], dense: [256], kernel: [5, 3, 3]}
hints: {shift: 0.07, rotate: 5, elastic: 0, colour: 0.4, cutout: 0.4, clean: 0}

arms:
  self-trained:
    - family=sparse
    - finetune.consistency=1
    - finetune.steps=5000
    - finetune.lr=3e-3
    - finetune.encoder_lr=3e-3
    - finetune.weight_decay=0.1
    - finetune.dropout=0.1
    - finetune.label_smoothing=0
