# @package _global_
hints:
  shift: 0.1
  rotate: 12
  scale: 0.1
  flip: auto
  elastic: 0.02
  crop: 0
  colour: 0
  cutout: 0
  clean: 0.3
