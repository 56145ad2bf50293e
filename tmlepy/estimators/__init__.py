"""Arrays in, estimates with influence curves out: one file per piece of theory.

In the book's notation, `q[a]` is Q(a, W) = E(Y | A = a, W), and `g[a]` is the probability of
receiving arm a and having the outcome observed, given W.
"""
