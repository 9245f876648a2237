# Augmentation. Images take every key but gain; signals take shift, gain, cutout and clean.
# auto is 0.1, except for signals in which position matters.
shift: auto
rotate: 12
scale: 0.1
flip: auto
elastic: 0.02
crop: 0
# auto is 0.25 for RGB photographs, and otherwise 0.
colour: auto
cutout: 0
gain: 0
# auto is 0.1 for RGB photographs, and otherwise 0.3.
clean: auto
