# For images; other data takes no hints.
shift: 0.1
rotate: 12
scale: 0.1
flip: auto
elastic: 0.02
crop: 0
colour: 0
cutout: 0
gain: 0
clean: 0.3
