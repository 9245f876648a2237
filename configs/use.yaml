# predict, embed, outliers, reconstruct, sample and export. See docs/models.md.
model: null
data:
  path: null
  header: true
  missing: []
  encoding: null
  sheet: null
  decimal: auto
  layout: auto
out: null
block: top
pretrained: false
blanks_only: false
check_scale: true
count: 64
seed: 0
device: cpu
imports: []
