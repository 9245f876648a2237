name: stl10
flips: true
