# The settings of each stage. docs/training.md describes every key.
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

probe:
  views: auto
  strength: auto
  self_training: false

finetune:
  <<: *pretraining
  effort: auto
  batch_size: 32
  lr: 5e-3
  weight_decay: auto
  hints: true
  encoder_lr: auto
  encoder_share: auto
  default_share: 1
  freeze: 0
  dropout: auto
  input_noise: auto
  selective_noise: 0
  label_smoothing: auto
  candidates: auto
  shortcut: auto
  calibrate: auto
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
