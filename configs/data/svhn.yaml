name: svhn
flips: false
