# How data is read and split.
data:
  root: data
  path: null
  test_path: null
  target: null
  label_file: null
  task: auto
  unlabelled: null
  test_share: 0.2
  group: null
  time: null
  split_identical: false
  numeric: []
  categorical: []
  ignore: []
  kind: auto
  text: null
  max_tokens: 256
  backbone: null
  backbone_size: null
  header: true
  missing: []
  encoding: null
  sheet: null
  decimal: auto
  layout: auto
  image_size: null
