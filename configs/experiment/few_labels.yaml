# @package _global_
# MNIST from 100 labels: neighbour embedding, then labels spread over the codes, and consistency.
defaults:
  - override /data: mnist
  - override /pinned: v020
  - override /net: conv
  - override /hints: affine

labels: [100, 1000]
seeds: 5
baselines: false
measure: error

net: {widths: [32, 64, 128], dense: [256], kernel: [5, 3, 3]}
unrolled: {steps: 7000, batch_size: 96}

arms:
  self-trained:
    - family=embedding
    - family.noise=0.15
    - family.own_share=0.1
    - finetune.propagation=1
    - finetune.propagation_rounds=4
    - finetune.consistency=1
    - finetune.confidence=0.9
    - finetune.steps=3000
    - finetune.lr=3e-3
    - finetune.encoder_lr=3e-3
    - finetune.weight_decay=0.1
    - finetune.dropout=0.1
    - finetune.label_smoothing=0
  fine-tuned: [family=embedding, family.noise=0.15, family.own_share=0.1]
