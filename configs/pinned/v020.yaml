# @package _global_
# The defaults of 0.2.0, under which the figures in docs/experiments.md were measured. A recipe
# chooses them with `override /pinned: v020`, which also brings in family/v020 and hints/v020.
net:
  dense: []
  activation: relu
  batch_norm: auto
  kernel: auto
  pool: 2
  dilation: 1
  standardise: false
  readout: top

layerwise: &pretraining
  epochs: auto
  steps: null
  effort: auto
  batch_size: 64
  optimizer: adam
  lr: 3e-3
  momentum: 0.9
  schedule: one_cycle
  weight_decay: 0
  l2: 0
  weight_elimination: 0
  elimination_scale: 1
  clip: 0
  patience: null
  hints: false

unrolled:
  <<: *pretraining
  effort: 6

finetune:
  <<: *pretraining
  effort: 45
  batch_size: 32
  lr: 5e-3
  weight_decay: auto
  hints: true
  encoder_lr: auto
  encoder_share: auto
  freeze: 0
  dropout: 0.3
  input_noise: auto
  label_smoothing: 0.1
  selective_noise: 0
  candidates: []
  shortcut: false
  calibrate: false
  validation: 0.2
  propagation: 0
  propagation_rounds: 2
  neighbours: 10
  consistency: 0
  confidence: 0.8
  unlabelled_batch_size: 96

joint:
  weight: 1
  batch_size: 32
  own_control: false
