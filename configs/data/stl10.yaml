name: stl10
root: data
flips: true
