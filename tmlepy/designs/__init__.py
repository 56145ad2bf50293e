"""Who was sampled and how: weights, independent units and folds."""
