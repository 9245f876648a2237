name: mnist
root: data
flips: false
