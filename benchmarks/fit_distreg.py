"""Fit one case: fit_distreg.py CASE METHOD DATA.csv REPEATS. The last line is JSON.

With 0 repeats it fits once and prints the fit, as a user's first cell does.
"""

import json
import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd
from cases import CASES

import distreg
from distreg.draws.convergence import convergence


def least_ess(draws: np.ndarray) -> float:
    """Return the least bulk ESS of a variable's entries, a few at a time to spare memory."""
    flat = draws.reshape(*draws.shape[:2], -1)
    pieces = (flat[:, :, at : at + 500] for at in range(0, flat.shape[2], 500))
    return min((np.nanmin(convergence(x).ess_bulk, initial=np.inf) for x in pieces), default=np.inf)


case, method, repeats = CASES[sys.argv[1]], sys.argv[2], int(sys.argv[4])
data = pd.read_csv(sys.argv[3])
family = distreg.hmm("gaussian", 2) if case.family == "hmm" else case.family
warnings.simplefilter("ignore", distreg.InferenceWarning)
options = {"method": method, "cores": 1, "progress": False}
options["structures"] = {name: make() for name, make in case.structures.items()}
if not repeats:
    print(distreg.fit(case.formula, data, family, seed=1, **options), "{}", sep="\n")
    sys.exit()

distreg.fit(case.formula, data[:3000], family, draws=10, seed=0, **options)
runs = []
for seed in range(1, repeats + 1):
    start = time.process_time()
    fit = distreg.fit(case.formula, data, family, seed=seed, **options)
    runs.append({"seconds": time.process_time() - start, "warned": bool(fit.draws.problems)})
    runs[-1]["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    if method != "laplace":
        runs[-1]["ess"] = min(map(least_ess, fit.draws.values.values()))
    del fit  # or two would count towards the peak
result = {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
print(json.dumps(result))
