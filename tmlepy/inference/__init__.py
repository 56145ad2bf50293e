"""From influence curves and a design to variances, intervals and tests."""
