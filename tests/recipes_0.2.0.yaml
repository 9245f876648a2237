# What 0.2.0 resolved each recipe's arms and controls to, on 12,000 images of 28×28.
# An entry holds only what differs from the entries above it in the same recipe.
depth:
  none, 10000 labels:
    net:
      block: dense
      widths: [128]
      dense: []
      activation: relu
      batch_norm: false
      kernel: [3]
      pool: 2
      options: {}
    hints: {shift: 0.0, rotate: 0.0, scale: 0.0, flip: false, elastic: 0.0, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.0}
    finetune: {epochs: 20.0, steps: null, effort: 45.0, batch_size: 128, optimizer: adam, lr: 0.01,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.01, encoder_share: auto, freeze: 0, dropout: 0.0,
      input_noise: 0.0, label_smoothing: 0.0, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none(sigmoid 1), 10000 labels:
    net:
      widths: [256]
      activation: sigmoid
  none(sigmoid 2), 10000 labels:
    net:
      widths: [256, 256]
      kernel: [3, 3]
  none(sigmoid 3), 10000 labels:
    net:
      widths: [256, 256, 256]
      kernel: [3, 3, 3]
  none(sigmoid 4), 10000 labels:
    net:
      widths: [256, 256, 256, 256]
      kernel: [3, 3, 3, 3]
  none(sigmoid 5), 10000 labels:
    net:
      widths: [256, 256, 256, 256, 256]
      kernel: [3, 3, 3, 3, 3]
  none(relu 1), 10000 labels:
    net:
      widths: [256]
      activation: relu
      kernel: [3]
  none(relu 2), 10000 labels:
    net:
      widths: [256, 256]
      kernel: [3, 3]
  none(relu 3), 10000 labels:
    net:
      widths: [256, 256, 256]
      kernel: [3, 3, 3]
  none(relu 4), 10000 labels:
    net:
      widths: [256, 256, 256, 256]
      kernel: [3, 3, 3, 3]
  none(relu 5), 10000 labels:
    net:
      widths: [256, 256, 256, 256, 256]
      kernel: [3, 3, 3, 3, 3]
  sigmoid 1, 10000 labels:
    net:
      widths: [256]
      activation: sigmoid
      kernel: [3]
    layerwise: {epochs: 3.0, steps: null, effort: 4.0, batch_size: 128, optimizer: adam, lr: 0.003,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    stages: [layerwise, finetune]
    objectives:
    - {tied: false, likelihood: bernoulli, corruption: patch, noise: 0.5, patch: 7, corrupted_weight: 1.0,
      clean_weight: 1.0}
  sigmoid 2, 10000 labels:
    net:
      widths: [256, 256]
      kernel: [3, 3]
    objectives:
    - {tied: false, likelihood: bernoulli, corruption: patch, noise: 0.5, patch: 7, corrupted_weight: 1.0,
      clean_weight: 1.0}
    - {tied: false, likelihood: bernoulli, corruption: mask, noise: 0.3, patch: auto, corrupted_weight: 1.0,
      clean_weight: 1.0}
  sigmoid 3, 10000 labels:
    net:
      widths: [256, 256, 256]
      kernel: [3, 3, 3]
  sigmoid 4, 10000 labels:
    net:
      widths: [256, 256, 256, 256]
      kernel: [3, 3, 3, 3]
  sigmoid 5, 10000 labels:
    net:
      widths: [256, 256, 256, 256, 256]
      kernel: [3, 3, 3, 3, 3]
  relu 1, 10000 labels:
    net:
      widths: [256]
      activation: relu
      kernel: [3]
    objectives:
    - {tied: false, likelihood: bernoulli, corruption: patch, noise: 0.5, patch: 7, corrupted_weight: 1.0,
      clean_weight: 1.0}
  relu 2, 10000 labels:
    net:
      widths: [256, 256]
      kernel: [3, 3]
    objectives:
    - {tied: false, likelihood: bernoulli, corruption: patch, noise: 0.5, patch: 7, corrupted_weight: 1.0,
      clean_weight: 1.0}
    - {tied: false, likelihood: gaussian, corruption: mask, noise: 0.3, patch: auto, corrupted_weight: 1.0,
      clean_weight: 1.0}
  relu 3, 10000 labels:
    net:
      widths: [256, 256, 256]
      kernel: [3, 3, 3]
  relu 4, 10000 labels:
    net:
      widths: [256, 256, 256, 256]
      kernel: [3, 3, 3, 3]
  relu 5, 10000 labels:
    net:
      widths: [256, 256, 256, 256, 256]
      kernel: [3, 3, 3, 3, 3]
few_labels:
  none, 100 labels:
    net:
      block: conv
      widths: [32, 64, 128]
      dense: [256]
      activation: relu
      batch_norm: true
      kernel: [5, 3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.1, rotate: 12.0, scale: 0.1, flip: false, elastic: 0.02, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.3}
    finetune: {epochs: 112.0, steps: null, effort: 45.0, batch_size: 32, optimizer: adam, lr: 0.005,
      momentum: 0.9, schedule: one_cycle, weight_decay: 3.57, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.005, encoder_share: auto, freeze: 0, dropout: 0.3,
      input_noise: 0.0, label_smoothing: 0.1, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none, 1000 labels:
    finetune: {epochs: 44.0, weight_decay: 1.14}
  none(self-trained), 100 labels:
    finetune: {epochs: 749.9375, steps: 3000, lr: 0.003, weight_decay: 0.1, encoder_lr: 0.003, dropout: 0.1,
      label_smoothing: 0.0, propagation: 1.0, propagation_rounds: 4, consistency: 1.0, confidence: 0.9}
  none(self-trained), 1000 labels:
    finetune: {epochs: 93.7421875}
  self-trained, 100 labels:
    unrolled: {epochs: 58.33125, steps: 7000, effort: 20.0, batch_size: 96, optimizer: adam, lr: 0.003,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.3, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true}
    finetune: {epochs: 749.9375, encoder_share: 0.002}
    stages: [unrolled, finetune]
    objectives:
    - {loss: contrastive, neighbours: 15, own_share: 0.1, rebuilds: 4, noise: 0.15, projection: 64,
      temperature: 0.5, margin: 2.0, hidden: 256, crop: 0.0, colour: 0.0}
  self-trained, 1000 labels:
    finetune: {epochs: 93.7421875}
  fine-tuned, 100 labels:
    finetune: {epochs: 112.0, steps: null, lr: 0.005, weight_decay: 3.57, encoder_lr: 1.0e-05, dropout: 0.3,
      label_smoothing: 0.1, propagation: 0.0, propagation_rounds: 2, consistency: 0.0, confidence: 0.8}
  fine-tuned, 1000 labels:
    finetune: {epochs: 44.0, weight_decay: 1.14, encoder_lr: 0.0008}
few_labels_fashion:
  none, 1000 labels:
    net:
      block: conv
      widths: [32, 64, 128]
      dense: [256]
      activation: relu
      batch_norm: true
      kernel: [5, 3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.07, rotate: 5.0, scale: 0.1, flip: true, elastic: 0.0, crop: 0.0, colour: 0.4,
      cutout: 0.4, clean: 0.0}
    finetune: {epochs: 44.0, steps: null, effort: 45.0, batch_size: 32, optimizer: adam, lr: 0.005,
      momentum: 0.9, schedule: one_cycle, weight_decay: 1.14, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.005, encoder_share: auto, freeze: 0, dropout: 0.3,
      input_noise: 0.0, label_smoothing: 0.1, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none, 100 labels:
    finetune: {epochs: 112.0, weight_decay: 3.57}
  none(self-trained), 1000 labels:
    finetune: {epochs: 156.2421875, steps: 5000, lr: 0.003, weight_decay: 0.1, encoder_lr: 0.003,
      dropout: 0.1, label_smoothing: 0.0, consistency: 1.0}
  none(self-trained), 100 labels:
    finetune: {epochs: 1249.9375}
  self-trained, 1000 labels:
    layerwise: {epochs: 2.0, steps: null, effort: 4.0, batch_size: 64, optimizer: adam, lr: 0.003,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    finetune: {epochs: 156.2421875}
    stages: [layerwise, finetune]
    objectives:
    - {tied: false, likelihood: gaussian, penalty: wta, sparsity: 1.0, weight: 0.0, decoder_kernel: 5}
    - {tied: false, likelihood: gaussian, penalty: wta, sparsity: 0.05, weight: 0.0, decoder_kernel: null}
  self-trained, 100 labels:
    finetune: {epochs: 1249.9375}
hinton2006:
  rbm:
    net:
      block: dense
      widths: [1000, 500, 250, 30]
      dense: []
      activation: [sigmoid, sigmoid, sigmoid, linear]
      batch_norm: false
      kernel: [3, 3, 3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.1, rotate: 12.0, scale: 0.1, flip: false, elastic: 0.02, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.3}
    layerwise: {epochs: 5.0, steps: null, effort: 20.0, batch_size: 128, optimizer: adam, lr: 0.003,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0001, weight_elimination: 0.0,
      elimination_scale: 1.0, patience: null, hints: false}
    unrolled: {epochs: 200.0, steps: null, effort: 6.0, batch_size: 256, optimizer: adam, lr: 0.006,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.02, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    stages: [layerwise, unrolled]
    objectives:
    - {tied: true, likelihood: bernoulli, steps: 1, persistent: false}
    - {tied: false, likelihood: bernoulli}
  pca:
    net:
      widths: [30]
      activation: linear
      kernel: [3]
    layerwise: {effort: 4.0, l2: 0.0}
    stages: [layerwise]
    objectives:
    - {center: true, whiten: false}
ladder:
  none, 100 labels:
    net:
      block: dense
      widths: [1000, 500, 250, 250, 250]
      dense: []
      activation: relu
      batch_norm: false
      kernel: [3, 3, 3, 3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.0, rotate: 0.0, scale: 0.0, flip: false, elastic: 0.0, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.0}
    finetune: {epochs: 112.0, steps: null, effort: 45.0, batch_size: 32, optimizer: adam, lr: 0.005,
      momentum: 0.9, schedule: one_cycle, weight_decay: 3.57, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.005, encoder_share: auto, freeze: 0, dropout: 0.3,
      input_noise: 0.0, label_smoothing: 0.1, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none(ladder), 100 labels:
    net: {batch_norm: true}
    finetune: {epochs: 14999.75, steps: 15000, effort: 100.0, batch_size: 100, lr: 0.02, weight_decay: 0.0,
      encoder_lr: 0.02, dropout: 0.0, label_smoothing: 0.0}
    joint: {weight: 0.0, batch_size: 100, own_control: true}
    stages: [joint]
    objectives:
    - noise: 0.3
      weights: [1000.0, 10.0, 0.1]
  ladder, 100 labels:
    joint: {weight: 1.0}
swwae:
  none, 100 labels:
    net:
      block: conv
      widths: [24, 48, 48, 96, 96]
      dense: []
      activation: relu
      batch_norm: true
      kernel: [5, 3, 3, 3, 3]
      pool: [2, 2, 1, 2, 2]
      options: {}
    hints: {shift: 0.1, rotate: 15.0, scale: 0.15, flip: false, elastic: 0.025, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.1}
    finetune: {epochs: 175.0, steps: null, effort: 70.0, batch_size: 32, optimizer: adam, lr: 0.005,
      momentum: 0.9, schedule: one_cycle, weight_decay: 2.29, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.005, encoder_share: auto, freeze: 0, dropout: 0.3,
      input_noise: 0.0, label_smoothing: 0.1, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  none(no hints), 100 labels:
    finetune: {epochs: 175.0, weight_decay: 2.29, hints: false}
  none(no hints), 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  joint, 100 labels:
    finetune: {epochs: 175.0, weight_decay: 2.29, hints: true}
    joint: {weight: 0.3, batch_size: 32, own_control: false}
    stages: [joint]
    objectives:
    - {tied: false, likelihood: gaussian, pooling: hard, beta: 100.0, unpool: true, rec_weight: 1.0,
      mid_weight: 0.02}
  joint, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  greedy, 100 labels:
    layerwise: {epochs: 2.0, steps: null, effort: 4.0, batch_size: 64, optimizer: adam, lr: 0.003,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    finetune: {epochs: 175.0, weight_decay: 2.29}
    stages: [layerwise, finetune]
    objectives:
    - {tied: false, likelihood: gaussian, pooling: hard, beta: 100.0, unpool: true, rec_weight: 1.0,
      mid_weight: 0.2}
  greedy, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  no L2M, 100 labels:
    finetune: {epochs: 175.0, weight_decay: 2.29}
    stages: [joint]
    objectives:
    - {tied: false, likelihood: gaussian, pooling: hard, beta: 100.0, unpool: true, rec_weight: 1.0,
      mid_weight: 0.0}
  no L2M, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  no switches, 100 labels:
    finetune: {epochs: 175.0, weight_decay: 2.29}
    objectives:
    - {tied: false, likelihood: gaussian, pooling: hard, beta: 100.0, unpool: false, rec_weight: 1.0,
      mid_weight: 0.02}
  no switches, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
  no hints, 100 labels:
    finetune: {epochs: 175.0, weight_decay: 2.29, hints: false}
    objectives:
    - {tied: false, likelihood: gaussian, pooling: hard, beta: 100.0, unpool: true, rec_weight: 1.0,
      mid_weight: 0.02}
  no hints, 1000 labels:
    finetune: {epochs: 69.0, weight_decay: 0.725}
vae:
  vae:
    net:
      block: dense
      widths: [500, 500]
      dense: []
      activation: gelu
      batch_norm: false
      kernel: [3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.1, rotate: 12.0, scale: 0.1, flip: false, elastic: 0.02, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.3}
    unrolled: {epochs: 160.0, steps: null, effort: 6.0, batch_size: 256, optimizer: adam, lr: 0.002,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    stages: [unrolled]
    objectives:
    - {tied: false, likelihood: bernoulli, latent: 40, samples: 1, kl_weight: 1.0, min_variance: 0.01,
      importance_samples: 5000, binarise: true}
vincent2010:
  none, all labels:
    net:
      block: dense
      widths: [1000, 1000, 1000]
      dense: []
      activation: relu
      batch_norm: false
      kernel: [3, 3, 3]
      pool: 2
      options: {}
    hints: {shift: 0.0, rotate: 0.0, scale: 0.0, flip: false, elastic: 0.0, crop: 0.0, colour: 0.0,
      cutout: 0.0, clean: 0.0}
    finetune: {epochs: 40.0, steps: null, effort: 45.0, batch_size: 256, optimizer: adam, lr: 0.001,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.1, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: true, encoder_lr: 0.001, encoder_share: auto, freeze: 0, dropout: 0.3,
      input_noise: 0.3, label_smoothing: 0.1, validation: 0.2, propagation: 0.0, propagation_rounds: 2,
      neighbours: 10, consistency: 0.0, confidence: 0.8, unlabelled_batch_size: 96}
    stages: [finetune]
    objectives: []
  none(rbm), all labels:
    net: {activation: sigmoid}
    finetune: {lr: 0.003, encoder_lr: 0.003}
  dae, all labels:
    net: {activation: relu}
    layerwise: {epochs: 10.0, steps: null, effort: 4.0, batch_size: 256, optimizer: adam, lr: 0.001,
      momentum: 0.9, schedule: one_cycle, weight_decay: 0.0, l2: 0.0, weight_elimination: 0.0, elimination_scale: 1.0,
      patience: null, hints: false}
    finetune: {lr: 0.001, encoder_lr: 0.001}
    stages: [layerwise, finetune]
    objectives:
    - {tied: false, likelihood: bernoulli, corruption: mask, noise: 0.5, patch: auto, corrupted_weight: 1.0,
      clean_weight: 1.0}
    - {tied: false, likelihood: gaussian, corruption: mask, noise: 0.5, patch: auto, corrupted_weight: 1.0,
      clean_weight: 1.0}
  ae, all labels:
    objectives:
    - {tied: false, likelihood: bernoulli}
    - {tied: false, likelihood: gaussian}
  rbm, all labels:
    net: {activation: sigmoid}
    layerwise: {effort: 20.0, lr: 0.003, l2: 0.0001}
    finetune: {lr: 0.003, encoder_lr: 0.003, encoder_share: 0.3}
    objectives:
    - {tied: true, likelihood: bernoulli, steps: 1, persistent: false}
