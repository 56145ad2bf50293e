"""Time doubleml's A-IPTW of the average effect; it has no TMLE."""

import numpy as np
from doubleml import DoubleMLData, DoubleMLIRM

from benchmarks.peers.scripts.common import covariates, data, model_of, report


def work():
    model = DoubleMLIRM(DoubleMLData(data, "Y", "A", covariates), q, g, draw_sample_splitting=False)
    # No other peer cross-fits here, so it trains and predicts on every row.
    model.set_sample_splitting((np.arange(len(data)),) * 2).fit()


q, g = model_of("Y"), model_of("A")
report(work)
