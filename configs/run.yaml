# One run. docs/configuration.md describes every key.
defaults:
  - _self_
  - dataset
  - training
  - data: digits
  - net: auto
  - hints: affine
  # Older defaults, which a recipe may choose so that its figures stay true.
  - pinned: null
  - optional pinned/hints: ${pinned}/${hints}
  - family: dae
  - optional pinned/family: ${pinned}/${family}
  - experiment: null

init: null
imports: []
stages: [layerwise, finetune]
labels: auto
seed: 0
score_on: test
device: auto
precision: auto
graphs: auto
threads: auto
out: null
cache: true
cache_dir: null
cache_gb: 5
report: true
