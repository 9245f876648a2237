name: digits
root: data
flips: false
