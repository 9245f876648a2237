# @package _global_
family:
  noise: 0.3
  weights: [1000, 10, 0.1]

stages: [joint]

net:
  block: dense
  batch_norm: true

finetune:
  effort: 100
  batch_size: 100
  lr: 2e-2
  weight_decay: 0
  dropout: 0
  input_noise: 0
  label_smoothing: 0

joint:
  batch_size: 100
  own_control: true
