name: digits
flips: false
