"""econml's causal forest and DR-learner, with their defaults. Prints a line of effects for each.

python effects_econml.py DATA.csv
"""

import sys

import pandas as pd
from econml.dml import CausalForestDML
from econml.dr import DRLearner

data = pd.read_csv(sys.argv[1])
x = data.filter(regex="^X").to_numpy()
forest = CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=0)
for model in (forest, DRLearner(random_state=0)):
    print(*model.fit(data["Y"], data["A"], X=x).effect(x))
