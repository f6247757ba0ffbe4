"""Fit one model by Bambi: fit_bambi.py 'FAMILY; FORMULA; ...' DATA.csv. The last line is JSON."""

import json
import sys
import time

import arviz as az
import bambi
import pandas as pd

family, *parts = sys.argv[1].split("; ")
data = pd.read_csv(sys.argv[2])
start = time.process_time()
model = bambi.Model(bambi.Formula(*parts), data, family=family)
# On one core the chains run in this process, whose clock then covers them.
idata = model.fit(chains=4, cores=1, random_seed=1, progressbar=False)
seconds = time.process_time() - start
summary = az.summary(idata)
print(summary)
print(json.dumps({"seconds": seconds, "ess": float(summary["ess_bulk"].astype(float).min())}))
