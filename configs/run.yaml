# One run. docs/configuration.md describes every key.
defaults:
  - _self_
  - dataset
  - training
  - data: digits
  - net: auto
  - hints: affine
  - family: dae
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
