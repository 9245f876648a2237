shift: 0
rotate: 0
scale: 0
flip: false
elastic: 0
crop: 0
colour: 0
cutout: 0
