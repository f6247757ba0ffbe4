"""Chains on several cores: the same draws, and no worker where one would do harm."""

import copy
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import loky
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tqdm import tqdm

import distreg
from distreg.inference import anticipate, workers
from distreg.inference.mcmc import teams, work
from distreg.inference.tuning import Log, adopt, tuning_of


@pytest.fixture
def worker():
    workers.start_workers(1).result(timeout=300)


@pytest.fixture
def sent(monkeypatch, worker):
    """Split even a small model into teams, wait for the worker, and list what it is sent."""
    futures, send = [], workers._send
    monkeypatch.setattr(work, "_WORTH_TEAMS", 0)
    monkeypatch.setattr(work, "_TEAM_WORK", 1e-3)
    monkeypatch.setattr(workers, "_ANSWER", 60)
    monkeypatch.setattr(workers, "_send", lambda *x: futures.append(send(*x)) or futures[-1])
    return futures


def share(task, jobs):
    return workers.share_out(task, jobs, 2, tqdm(total=1, disable=True), 1)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x, k=5) + (1 + z | h), sigma ~ w", "student"),
        ("y ~ horseshoe(x + z + w + v)", "gaussian"),
        ("y ~ x + ar1(month)", "gaussian"),
        ("y ~ horseshoe(C(month))", "gaussian"),
        ("y ~ 1", distreg.mixture("gaussian", 2)),
        (["y ~ x", "z ~ w"], "gaussian"),
    ],
    ids=["easy", "shrinkage", "crowded", "wide", "mixture", "joint"],
)
def test_the_draws_do_not_depend_on_the_cores(rough, make_rows, sent, formula, family):
    model = formula, make_rows(60), family
    one = rough(*model, method="mcmc", draws=20, chains=2, cores=1)
    assert not sent
    two = rough(*model, method="mcmc", draws=20, chains=2, cores=2)
    assert sent and not any(future.exception() for future in sent)
    for name, values in one.draws.values.items():
        assert_array_equal(values, two.draws.values[name])
        assert (values[0] != values[1]).any()
    np.testing.assert_equal(one.draws.stats, two.draws.stats)


def test_teams_draw_from_the_posterior(trusted, make_rows, sent, monkeypatch, assert_agree):
    model = "y ~ x + (1 | g)", make_rows(60)
    in_teams = trusted(*model, cores=2)
    assert sent
    monkeypatch.undo()
    assert_agree(in_teams, trusted(*model, seed=2))


def test_jobs_are_shared_and_come_back_in_order(sent):
    results = share(lambda job, tick: (job, os.getpid()), "abcd")
    assert [job for job, _ in results] == list("abcd")
    assert [pid == os.getpid() for _, pid in results] == [True, False, True, False]


def test_a_worker_that_has_just_answered_is_not_waited_for(sent):
    share(lambda job, tick: job, "ab")
    workers._pool(1).executor.submit(time.sleep, 0.3)
    assert workers.start_workers(1).done()


def test_what_cannot_be_sent_is_done_here(sent):
    assert share(lambda job, tick: os.getpid(), [threading.Lock()] * 2) == [os.getpid()] * 2


def test_what_would_fill_the_memory_is_done_here(sent, monkeypatch):
    monkeypatch.setattr(workers, "capacity", lambda: 10**6)
    assert share(lambda job, tick: os.getpid(), [np.ones(10**5)] * 2) == [os.getpid()] * 2


def test_a_worker_that_dies_loses_nothing_and_is_replaced(sent):
    here = os.getpid()
    assert share(lambda job, tick: job if os.getpid() == here else os._exit(1), [1, 2]) == [1, 2]
    workers.start_workers(1)
    assert len({*share(lambda job, tick: os.getpid(), [1, 2])}) == 2


def test_an_interrupt_does_not_wait_for_the_worker(sent):
    def task(job, tick):
        if job == "here":
            raise KeyboardInterrupt
        time.sleep(3600)

    with pytest.raises(KeyboardInterrupt):
        share(task, ["here", "there"])
    assert sent[0].exception(timeout=60)


def test_a_worker_of_another_library_keeps_to_one_core():
    assert workers.usable_cores(None) == loky.cpu_count()
    assert workers.usable_cores(3) == 3
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(workers.usable_cores, None).result() == 1
    calls = [joblib.delayed(workers.usable_cores)(None)] * 2
    assert joblib.Parallel(2)(calls) == [1, 1]


def test_a_small_model_starts_no_worker(trusted, make_rows, monkeypatch):
    monkeypatch.setattr(workers, "_pool", lambda _: pytest.fail("started a worker"))
    assert not trusted("y ~ s(x) + z", make_rows(), cores=4).draws.problems


@pytest.mark.parametrize(
    ("method", "rows", "started"),
    [("auto", 15_000, [1]), ("auto", 500, []), ("auto", 50_000, []), ("laplace", 15_000, [])],
)
def test_workers_start_early_only_for_much_sampling(monkeypatch, method, rows, started):
    calls = []
    monkeypatch.setattr(teams, "start_workers", calls.append)
    anticipate(method, rows, predictors=1, draws=1000, chains=4, cores=2)
    assert calls == started


@pytest.mark.parametrize("cores", [0, -1, 1.5, True, "all"])
def test_a_bad_number_of_cores_is_refused(trusted, make_rows, cores):
    with pytest.raises(distreg.OptionError, match="cores must be a whole number of at least 1"):
        trusted("y ~ x", make_rows(), cores=cores)


def test_a_sampler_adopts_the_mean_of_its_teams_and_all_that_they_saw():
    class Tuned:
        TUNED = "step", "seen", "parts"

        def __init__(self, *parts):
            self.step, self.seen, self.parts = 1.0, Log(["before"]), list(parts)

    sampler = Tuned(Tuned(), None)
    copies = [copy.deepcopy(sampler) for _ in "ab"]
    for team, step, name in zip(copies, (2.0, 4.0), "ab", strict=True):
        team.parts[0].step = step
        team.seen.append(name)
    adopt(sampler, [tuning_of(team) for team in copies])
    assert (sampler.step, sampler.parts[0].step) == (1, 3)
    assert (sampler.seen, sampler.parts[0].seen) == (["before", "a", "b"], ["before"])
