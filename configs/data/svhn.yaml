name: svhn
root: data
flips: false
