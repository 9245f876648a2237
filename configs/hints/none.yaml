shift: 0
rotate: 0
scale: 0
flip: false
