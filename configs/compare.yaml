# A comparison: families × label budgets × seeds, each run configured as in run.yaml.
defaults:
  - _self_
  - workers
  - search
  - run

families: auto
arms: {}
averages: auto
control: none
seeds: 5
baselines: true
self_training: auto
backbone_baseline: null
time_matched: false
trials: 0

# What `auto` stands for in `families`, `averages` and `self_training` on each kind of data.
by_kind:
  table:
    families: [embedding, sparse, dae]
    self_training: true
    # A table has no augmentation, so strong noise must make the second view of a row.
    self_training_overrides:
      - finetune.consistency=1
      - finetune.confidence=0.6
      - finetune.input_noise=0.6
      - finetune.candidates=[]
  # A frozen wide stack and a trained deep one each lose badly on some data, so both take part.
  # They make different mistakes, so their average often beats both.
  image:
    families: [embedding, kmeans, dae]
    networks: {kmeans: [net=wide], sparse: [net=wide]}
    averages: true
    # Longer than the control, and less regularised, since its own guesses regularise it.
    self_training_overrides:
      - finetune.consistency=1
      - finetune.confidence=0.9
      - finetune.unlabelled_batch_size=64
      - finetune.effort=170
      - finetune.lr=3e-3
      - finetune.weight_decay=0.1
      - finetune.dropout=0.1
      - finetune.label_smoothing=0
  photographs:
    families: [embedding, kmeans, sparse, dae]
    networks: &wide {kmeans: [net=wide], sparse: [net=wide], dae: [net=wide]}
    averages: true
  signal:
    families: [embedding, kmeans, dae]
    networks: *wide
    self_training: true
  text:
    families: [dae]
