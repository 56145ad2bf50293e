"""`tp.super_learner`: prediction and its honest risk (chapters 3, 15 and 16)."""
