"""The mean outcome at each dose (Kennedy et al. 2017)."""
