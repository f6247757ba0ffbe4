"""The compiled loops are kept on disk where that is possible, and need nothing where it is not."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import distreg

FIT = """
import distreg
data = distreg.datasets.load("grunfeld")
fit = distreg.fit("log(invest) ~ (1 | firm)", data, method="laplace", seed=1, progress=False)
print(fit.summary()["mean"].round(6).tolist())
"""
SERIES = """
import distreg, numpy as np
y = np.random.default_rng(0).normal(8 * (np.arange(300) // 10 % 2))
model = distreg.Model("y ~ 1", {"y": y}, distreg.hmm("gaussian", 2))
fit = model.fit(method="laplace", seed=1, progress=False)
fit.predict()
print(fit.states().iloc[:, 0].mean())
"""


def start(folder, program=FIT, **environment):
    command = [sys.executable, "-c", program]
    env = {key: value for key, value in os.environ.items() if not key.startswith(("XDG", "NUMBA"))}
    return subprocess.Popen(command, cwd=folder, env=env | environment, stdout=subprocess.PIPE)


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output


@pytest.mark.slow
def test_two_processes_fill_a_cold_cache_at_once(tmp_path):
    both = [start(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)]
    first, second = map(finish, both)
    assert first == second
    assert list(tmp_path.glob("cache/**/*.nbi"))


@pytest.mark.skipif(os.name != "posix", reason="finds the home folder by HOME")
@pytest.mark.slow
def test_no_folder_can_be_written_to(tmp_path):
    # Permissions do not stop root, but a file in the place of a folder stops anyone.
    package = Path(distreg.__file__).parent
    shutil.copytree(package, tmp_path / "distreg", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(package.parent / "datasets", tmp_path / "datasets")
    (tmp_path / "home").touch()
    for module in list(tmp_path.glob("distreg/**/__init__.py")):
        module.with_name("__pycache__").touch()
    intercept, *_ = json.loads(finish(start(tmp_path, HOME=str(tmp_path / "home"))))
    mean = np.log(distreg.datasets.load("grunfeld")["invest"]).mean()
    assert intercept == pytest.approx(mean, abs=0.05)
    share = float(finish(start(tmp_path, SERIES, HOME=str(tmp_path / "home"))))
    assert share == pytest.approx(0.5, abs=0.01)
    assert not list(tmp_path.glob("**/*.nbi"))


def test_pytensors_compiled_code_can_call_the_forward_pass():
    y = np.random.default_rng(0).normal(8 * (np.arange(60) // 10 % 2))
    model = distreg.Model("y ~ 1", {"y": y}, distreg.hmm("gaussian", 2)).to_pymc()
    point = model.initial_point(0)
    ours, theirs = (model.compile_logp(mode=mode)(point) for mode in ("NUMBA", "FAST_COMPILE"))
    assert ours == pytest.approx(theirs)
