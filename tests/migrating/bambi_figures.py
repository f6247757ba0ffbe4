# /// script
# requires-python = ">=3.12"
# dependencies = ["bambi==0.21.0"]
# ///
"""Writes bambi.json: Bambi's log likelihoods of the samples in figures.json. Run it after R's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

HERE = Path(__file__).parent
LINKS = {"identity": float, "log": np.log, "logit": logit, "inverse": np.reciprocal}
CASES = {
    "gaussian": ("real", {"mu": 2.0, "sigma": 3.0}),
    "t": ("real", {"mu": 2.0, "sigma": 3.0, "nu": 4.0}),
    "gamma": ("positive", {"mu": 2.0, "alpha": 3.0}),
    "weibull": ("positive", {"mu": 2.0, "alpha": 1.7}),
    "beta": ("unit", {"mu": 0.3, "kappa": 5.0}),
    "negativebinomial": ("count", {"mu": 3.0, "alpha": 2.5}),
    "zero_inflated_poisson": ("count", {"mu": 3.0, "psi": 0.8}),
    "hurdle_poisson": ("count", {"mu": 3.0, "psi": 0.8}),
}


def of_categories(bambi, sample, family, formula, point):
    """Return the log likelihood of a sample of categories, at given values of PyMC's variables."""
    # Bambi's cumulative has no intercept, so a slope on ones carries mu. A constant column is
    # refused, hence one more row, which the sum leaves out.
    y = pd.Categorical([*sample, sample[0]], ordered=True)
    data = pd.DataFrame({"y": y, "x": [1.0] * len(sample) + [0.0]})
    model = bambi.Model(formula, data, family=family, center_predictors=False)
    model.build()
    pymc_model = model.backend.model
    (each,) = pymc_model.compile_logp(pymc_model.observed_RVs, sum=False)(point)
    return float(each[:-1].sum())


def main():
    import bambi

    samples = json.loads((HERE / "figures.json").read_text())["samples"]
    likelihoods, links = {}, {}
    for name, (sample, parameters) in CASES.items():
        constants = {key: value for key, value in parameters.items() if key != "mu"}
        data = pd.DataFrame({"y": samples[sample]})
        model = bambi.Model("y ~ 1", data, family=name, priors=constants)
        model.build()
        links[name] = model.family.link["mu"].name
        pymc_model = model.backend.model
        (intercept,) = pymc_model.value_vars
        log_likelihood = pymc_model.compile_logp(pymc_model.observed_RVs)
        value = log_likelihood({intercept.name: LINKS[links[name]](parameters["mu"])})
        figure = {"sample": sample, "parameters": parameters, "value": float(value)}
        likelihoods[f"Bambi {name}"] = figure
    # PyMC holds ordered values as the first, and the logs of the gaps.
    point = {"x": 0.7, "threshold_ordered__": [-1.0, np.log(1.5)]}
    likelihoods["Bambi cumulative"] = {
        "sample": "category",
        "parameters": {"mu": 0.7, "thresholds": [-1.0, 0.5]},
        "value": of_categories(bambi, samples["category"], "cumulative", "y ~ 0 + x", point),
    }
    point = {"Intercept": [0.4, -0.3]}
    likelihoods["Bambi categorical"] = {
        "sample": "category",
        "parameters": {"mu": [0.4, -0.3]},
        "value": of_categories(bambi, samples["category"], "categorical", "y ~ 1", point),
    }
    text = json.dumps({"likelihoods": likelihoods, "links": links})
    (HERE / "bambi.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
