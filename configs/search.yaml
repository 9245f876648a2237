# The keys that compare and sweep share.
folds: auto
measure: auto
generation: 8

# What every family searches, to which its own file adds. A stage that does not run is left out.
search:
  finetune.lr: tag(log, interval(5e-4, 3e-2))
  finetune.effort: tag(log, interval(12, 100))
  finetune.dropout: interval(0, 0.6)
  finetune.input_noise: interval(0, 0.4)
  finetune.label_smoothing: interval(0, 0.2)
  finetune.encoder_share: tag(log, interval(0.01, 1))
  finetune.encoder_lr: tag(log, interval(1e-4, 3e-2))
  layerwise.lr: tag(log, interval(3e-4, 2e-2))
  unrolled.lr: tag(log, interval(3e-4, 2e-2))
  joint.weight: tag(log, interval(0.1, 10))
