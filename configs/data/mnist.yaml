name: mnist
flips: false
