import copy
import datetime
import errno
import json
import pickle
import runpy
import subprocess
import sys
import typing
from dataclasses import is_dataclass, replace
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import h5py
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal

import distreg
from distreg.copula import Correlation
from distreg.design import Design
from distreg.draws.draws import Draws
from distreg.families import registry
from distreg.families.distributions import real
from distreg.results.storage import FORMAT_VERSION, FileFormatError, netcdf
from distreg.results.storage.codec import RECORDS, Decoder, Encoder
from distreg.results.storage.tables import pack_frame, unpack_frame
from distreg.terms import Term
from distreg.terms.variables import Variable

SAVED = Path(__file__).with_name("saved")
cases = runpy.run_path(str(SAVED / "cases.py"))
QUICK = {"method": "laplace", "draws": 20, "chains": 2, "seed": 1, "progress": False}
KINDS_OF_TERM = [kind for kind in RECORDS.values() if issubclass(kind, Term)]

pytestmark = pytest.mark.filterwarnings("ignore::distreg.InferenceWarning")


@pytest.fixture(scope="module")
def fits():
    return {name: cases["make"](name) for name in cases["CASES"]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def saved(fits, path):
    fits["linear"].save(path)
    return path


IN_ANOTHER_PROCESS = """
import json, pathlib, runpy, sys
import numpy.linalg, scipy.linalg

def refuse(*args, **kwargs):
    raise AssertionError("decomposed again")

for module in numpy.linalg, scipy.linalg:
    for name in "eig", "eigh", "svd", "qr", "pinv", "lstsq":
        setattr(module, name, refuse)
import distreg

numbers = runpy.run_path(sys.argv[1])["numbers"]
files = pathlib.Path(sys.argv[2]).iterdir()
print(json.dumps({file.stem: numbers(distreg.load(file)) for file in files}))
"""


def test_every_kind_of_fit_gives_the_same_numbers_in_another_process(fits, tmp_path):
    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.nc")
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS, SAVED / "cases.py", tmp_path]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for name, fit in fits.items():
        for key, expected in cases["numbers"](fit).items():
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(found[name][key], expected, 1e-12, 1e-13, err_msg=name)


def families(fit):
    each = [fit[name] for name in fit] if isinstance(fit, distreg.JointFit) else [fit]
    return [own.model.family.state() for own in each]


@pytest.mark.parametrize("name", cases["CASES"])
def test_the_model_comes_back_whole(fits, name, path):
    fit = fits[name]
    fit.save(path)
    for back in distreg.load(path), pickle.loads(pickle.dumps(fit)):
        assert (type(back), type(back.model)) == (type(fit), type(fit.model))
        assert repr(back) == repr(fit)
        assert families(back) == families(fit)
        assert back.model.user_priors == fit.model.user_priors
        assert (back.draws.notes, back.draws.problems) == (fit.draws.notes, fit.draws.problems)
        assert_frame_equal(back.model.priors, fit.model.priors)
        assert_frame_equal(back.model.data, fit.model.data)


def test_a_loaded_fit_refits_to_the_same_draws(fits, saved):
    assert_frame_equal(distreg.load(saved).refit(**QUICK).summary(), fits["linear"].summary())


def test_joblib_and_deepcopy(fits, path):
    fit = fits["smooths"]
    joblib.dump(fit, path)
    for back in joblib.load(path), copy.deepcopy(fit):
        assert_frame_equal(back.predict(), fit.predict())


@pytest.mark.parametrize("file", sorted(SAVED.glob("v*/*.nc")), ids=lambda f: f.stem)
def test_files_of_every_format_version_open(file):
    expected = json.loads(file.with_name("expected.json").read_text())[file.stem]
    found = cases["numbers"](distreg.load(file), groups=False)
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-8, atol=1e-10)


def test_fields_change_only_with_the_format_version():
    promised = json.loads((SAVED / f"v{FORMAT_VERSION}" / "layout.json").read_text())
    now = cases["layout"]()
    assert {name: now.get(name) for name in promised} == promised, "Raise FORMAT_VERSION."


def test_every_class_that_a_design_can_hold_is_a_record():
    found, todo = set(), [Design, Variable, Draws]
    todo += [typing.get_type_hints(kind.default_prior)["return"] for kind in KINDS_OF_TERM]
    while todo:
        kind = todo.pop()
        if kind in found:
            continue
        found.add(kind)
        todo += [arg for arg in typing.get_args(kind) if not isinstance(arg, list)]
        if isinstance(kind, typing.TypeAliasType):
            todo.append(kind.__value__)
        if is_dataclass(kind) or (isinstance(kind, type) and issubclass(kind, Term | Correlation)):
            todo += [*typing.get_type_hints(kind).values(), *kind.__subclasses__()]
    ours = {kind for kind in found if is_dataclass(kind) and kind.__module__.startswith("distreg")}
    ours = {kind for kind in ours if not kind.__name__.startswith("_")}
    # A base that only its subclasses complete is never saved itself.
    bases = {kind for kind in ours if kind.__subclasses__() and kind not in RECORDS.values()}
    assert {kind.__name__ for kind in bases} == {"ProcessTerm", "PlacesForm", "WavesForm"}
    assert ours - bases == set(RECORDS.values())


def test_xarray_opens_the_draws_as_idata_has_them(fits, path):
    fit = fits["smooths"]
    stats = {"diverging": np.arange(40).reshape(2, 20) == 3, "energy": np.ones((2, 20))}
    fit = distreg.Fit(fit.model, replace(fit.draws, stats=stats))
    fit.save(path)
    with xr.open_datatree(path) as tree:
        assert tree.attrs["distreg_format"] == FORMAT_VERSION
        assert set(tree.posterior.data_vars) == set(fit.draws.values)
        for name in "mu_coef", "mu_(1 + x | site)", "sigma_sd(s(w))":
            xr.testing.assert_equal(tree.posterior[name], fit.idata.posterior[name])
        assert tree.sample_stats["diverging"].dtype == bool
    back = distreg.load(path).draws.stats["diverging"]
    np.testing.assert_array_equal(back, stats["diverging"], strict=True)


DAYS = pd.date_range("2021-03-27", periods=3)
COLUMNS = {
    "float32": np.float32([0.1, 2, np.inf]),
    "int8": np.int8([1, 2, 100]),
    "bool": [True, False, True],
    "Int64": pd.array([2**60 + 1, None, 3]),
    "Float32": pd.array([0.1, None, 3], "Float32"),
    "boolean": pd.array([True, None, False]),
    "str": ["a\0b", "年齢", ""],
    "string": pd.array(["a", None, "a"], "string"),
    "ordered": pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True),
    "bins": pd.cut([1, 5, 9], [0, 2.5, 10]),
    "dated levels": pd.Categorical(DAYS.tz_localize(ZoneInfo("Asia/Tokyo"))),
    "dates": DAYS.as_unit("s"),
    "zoned": DAYS.tz_localize(ZoneInfo("Europe/Paris")),
    "utc": DAYS.tz_localize("UTC"),
    "offset": DAYS.tz_localize("+05:30"),
    "durations": DAYS - DAYS[0],
    "periods": pd.period_range("2020Q1", periods=3, freq="Q"),
    "arrow float": pd.array([0.5, None, 2], "double[pyarrow]"),
    "arrow date": pd.array(DAYS.date, "date32[pyarrow]"),
    "arrow time": pd.array(DAYS, "timestamp[us][pyarrow]"),
    "mixed": pd.Index([1, True, "1"], object),
    "absent": pd.Index([None, pd.NA, pd.NaT], object),
    "objects": pd.Index([Decimal("1.10"), b"\xff", np.float32(0.1)], object),
    "times": pd.Index([DAYS.date[0], DAYS.tz_localize("CET")[1], DAYS[2]], object),
    "spans": pd.Index([datetime.timedelta(1), pd.Timedelta(1), pd.Period("2020-01")], object),
    "tuples": pd.Index([(1, "a"), (2, pd.Interval(0, 1)), ()], tupleize_cols=False),
}


def through_json(frame):
    encoder = Encoder({})
    text = json.dumps(encoder.encode(pack_frame(frame)))
    return unpack_frame(Decoder([], encoder.pool, None).decode(json.loads(text)))


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_comes_back_as_a_column_and_as_an_index(name):
    index = pd.Index(COLUMNS[name], name=(name, 1), tupleize_cols=False)
    frame = pd.Series(COLUMNS[name]).to_frame(name).set_axis(index)
    back = through_json(frame)
    assert_frame_equal(back, frame, check_exact=True)
    assert list(map(repr, back[name])) == list(map(repr, frame[name]))


def test_a_multiindex_keeps_no_label_of_a_dropped_row():
    index = pd.MultiIndex.from_arrays(
        [["kept", "kept", "dropped"], DAYS[[0, 2, 1]]], names=["who", 0]
    )
    frame = pd.DataFrame({"x": [1, 2, 3]}, index).iloc[:2]
    assert_frame_equal(through_json(frame), frame)
    assert list(through_json(frame).index.levels[0]) == ["kept"]


def test_other_dtypes_keep_their_values():
    columns = {
        "decimal": pd.array([Decimal("1.5")] * 3, pd.ArrowDtype(pa.decimal128(3, 1))),
        "dictionary": pd.arrays.ArrowExtensionArray(pa.array(list("bab")).dictionary_encode()),
        "text": pd.array(list("bab"), pd.ArrowDtype(pa.string())),
        "zoned": pd.array(DAYS, pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))),
        "sparse": pd.arrays.SparseArray([0.0, 1.5, 0.0]),
    }
    if pd.__version__ >= "3":  # an older one cannot read today's zone files through dateutil
        columns["dateutil"] = DAYS.tz_localize("dateutil/Europe/Paris")
    frame = pd.DataFrame(columns)
    back = through_json(frame)
    for name in frame:
        assert list(map(str, back[name])) == list(map(str, frame[name]))


def test_arrows_string_views_are_text(path):
    data = cases["simulate"](40, 3).assign(y=lambda d: d.y.mask(d.x < 0.1))
    views = {name: pa.array(data[name].tolist(), pa.string_view()) for name in ("g", "site")}
    viewed = data.assign(**{k: pd.arrays.ArrowExtensionArray(x) for k, x in views.items()})
    with pytest.warns(distreg.DataWarning, match="Dropped"):
        distreg.fit("y ~ g + x", viewed, **QUICK).save(path)
        plain = distreg.fit("y ~ g + x", data, **QUICK)
    assert_frame_equal(distreg.load(path).contrast("g"), plain.contrast("g"))
    assert viewed["g"].dtype.name == "string_view[pyarrow]"


def test_any_label_or_column_name_survives(path):
    data, long = cases["simulate"](50, 2), "é" * 300
    labels = np.resize(np.array(["a/b", "a\0b", "<b>$x_1$</b>", ".", "line\nbreak"], object), 50)
    data = data.assign(**{"a/b ": labels, f"{long}1": data.x, f"{long}2": data.z})
    data = data.rename(columns={"w": 7, "y": "chain"})
    fit = distreg.fit(f"chain ~ `7` + s(`{long}1`) + s(`{long}2`) + (1 | `a/b `)", data, **QUICK)
    fit.save(path)
    back = distreg.load(path)
    assert_frame_equal(back.group_effects(), fit.group_effects())
    assert_frame_equal(back.predict(data), fit.predict(data))
    with xr.open_datatree(path) as tree:
        assert len(tree.load().posterior) == len(fit.draws.values)


def test_without_data_no_value_of_a_row_remains(path):
    data = cases["simulate"](300, 3)
    fit = distreg.fit("y ~ s(x) + poly(z, 2) + g + (1 | site)", data, **QUICK)

    def remaining(include_data):
        fit.save(path, include_data=include_data)
        with h5py.File(path) as file:
            raw, text = (file[f"distreg/{x}"][()].tobytes() for x in ("arrays", "description"))
        raw += text + path.read_bytes()
        found = [
            sum(x.tobytes() in raw or str(x).encode() in text for x in data[name].to_numpy())
            for name in "yxz"
        ]
        return found, b"row 17" in raw

    assert remaining(True) == ([300, 300, 300], True)
    assert remaining(False) == ([0, 0, 0], False)


def test_without_data_all_that_needs_no_rows_works(path):
    data = cases["simulate"](60, 3)
    fit = distreg.fit("y ~ s(x) + (1 | site), sigma ~ g", data, **QUICK)
    fit.save(path, include_data=False, include_groups=True)
    distreg.load(path).save(path)
    back = distreg.load(path)
    assert (repr(back), back._repr_html_(), back.nobs) == (repr(fit), fit._repr_html_(), 60)
    for name in "predict", "quantile", "parameters", "zscore", "crps":
        np.testing.assert_allclose(getattr(back, name)(data), getattr(fit, name)(data), atol=2e-3)
    assert_frame_equal(back.model.priors, fit.model.priors)
    assert "observed_data" not in back.idata.children
    assert_frame_equal(back.diagnostics().smooths, fit.diagnostics().smooths)
    for plot in back.plot, back.plot_centiles:
        plot("x", ax=(ax := Figure().subplots()))
        assert ax.lines
    needs_rows = [back.predict, back.loo, back.kfold, back.refit, back.residuals, back.model.design]
    for method in [*needs_rows, lambda: back.side_by_side(fit)]:
        with pytest.raises(distreg.DataError, match="include_data=False"):
            method()


def test_an_unregistered_family_is_passed_to_load(path):
    class Own(real.Gaussian):
        name = "own"

    fit = distreg.fit("y ~ x", cases["simulate"](30, 1), Own, **QUICK)
    fit.save(path)
    with pytest.raises(distreg.OptionError, match="not built in"):
        distreg.load(path)
    assert_frame_equal(distreg.load(path, family=Own).predict(), fit.predict())


def test_a_failed_save_leaves_the_old_file_and_nothing_else(fits, saved, monkeypatch):
    before = saved.read_bytes()

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(netcdf.Encoder, "encode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fits["smooths"].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


WITHOUT_ROOM = """
import resource, signal, sys, distreg

fit = distreg.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for room in range(0, int(sys.argv[2]), int(sys.argv[2]) // 12):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
    try:
        fit.save(sys.argv[1])
    except OSError as error:
        print(error.errno, len(fit.summary()), "unchanged" in str(error))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on the size of a file.")
def test_running_out_of_room_at_any_point_is_an_error(fits, saved):
    before = saved.read_bytes()
    command = [sys.executable, "-B", "-c", WITHOUT_ROOM, saved, str(len(before) - 1)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) >= 12
    assert set(lines) == {f"{errno.EFBIG} {len(fits['linear'].summary())} True"}
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_a_private_file_private_and_a_link_a_link(fits, saved):
    saved.chmod(0o600)
    (link := saved.with_name("link.nc")).symlink_to(saved)
    fits["nominal"].save(str(link))
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600
    assert distreg.load(saved).model.family.name == "categorical"


def test_bad_arguments(fits, path):
    fit = fits["nominal"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        fit.save(path / "fit.nc")
    with pytest.raises(OSError, match="Name a file"):
        fit.save(path.parent)
    with pytest.raises(distreg.OptionError, match="True or False"):
        fit.save(path, include_data="no")
    with pytest.raises(distreg.OptionError, match="string or a Path"):
        distreg.load(3)
    with pytest.raises(FileNotFoundError):
        distreg.load(path)


@pytest.mark.parametrize("length", [0, 5, 100, 9000, -1])
def test_a_cut_off_file(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(FileFormatError, match="cut off"):
        distreg.load(saved)


def test_a_changed_bit_is_noticed(fits, saved):
    raw = bytearray(saved.read_bytes())
    raw[raw.index(fits["linear"].draws.values["mu_coef"][0, 0, 0].tobytes())] ^= 1
    saved.write_bytes(raw)
    with pytest.raises(FileFormatError, match="damaged"):
        distreg.load(saved)


def test_foreign_and_newer_files(fits, saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["distreg_format"] = FORMAT_VERSION + 1
    with pytest.raises(distreg.DistregError, match="upgrade distreg"):
        distreg.load(saved)
    for write in (
        lambda: saved.write_text("x,y\n1,2\n"),
        lambda: saved.write_bytes(pickle.dumps(fits["linear"])),
        lambda: fits["linear"].idata.to_netcdf(saved),
    ):
        write()
        with pytest.raises(FileFormatError, match="not a saved distreg fit"):
            distreg.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["design", {"formula"', '["this.design", {"formula"', "unknown kind"),
        ('"<f8"', '"O"', "dtype object"),
        ('"tuple"', '"import"', "unknown entry"),
        ('"formula": ', '"transform": ', "unexpected keyword"),
        ('"Normal"', '"Model"', "Unknown prior"),
        ('"gaussian"', '"this"', "not built in"),
        ("/posterior/mu_coef", "/posterior/sigma_coef", "do not match"),
    ],
)
def test_an_edited_description_makes_nothing_off_the_list(saved, old, new, message):
    with h5py.File(saved, "r+") as file:
        text = file["distreg"].pop("description")[()].tobytes().decode()
        assert old in text
        file["distreg/description"] = np.frombuffer(text.replace(old, new).encode(), np.uint8)
    with pytest.raises(distreg.DistregError, match=message):
        distreg.load(saved)
    assert "this" not in sys.modules


def test_no_other_file_is_read(saved):
    (other := saved.with_name("other.nc")).write_bytes(saved.read_bytes())
    with h5py.File(saved, "r+") as file:
        del file["posterior"]
        file["posterior"] = h5py.ExternalLink(str(other), "posterior")
    with pytest.raises(FileFormatError, match="lacks the variable"):
        distreg.load(saved)


def test_a_loaded_fit_keeps_its_priors_when_the_defaults_change(fits, path, monkeypatch):
    fit = fits["by"]
    fit.save(path)
    monkeypatch.setattr("distreg.terms.linear.default.SLOPE_SCALE", 0.01)
    monkeypatch.setattr("distreg.terms.smooth.prior.SLOPE_SCALE", 0.01)
    assert not fit.model.with_data(fit.model.data).priors.equals(fit.model.priors)
    assert_frame_equal(distreg.load(path).refit(**QUICK).summary(), fit.summary())


@pytest.mark.parametrize("name", ["linear", "ordinal", "shrinkage", "hmm"])
def test_version_1_refits_under_its_own_priors(name):
    model = distreg.load(SAVED / "v1" / f"{name}.nc").model
    rebuilt = [row.prior for part in model.posterior.parts for row in part.prior.describe()]
    assert rebuilt == list(model.priors["prior"])


def test_a_call_that_cannot_honour_the_priors_of_version_1_says_so(monkeypatch):
    fit = distreg.load(SAVED / "v1" / "ordinal.nc")
    monkeypatch.setattr("distreg.terms.smooth.prior.SLOPE_SCALE", 5.0)
    with pytest.raises(distreg.OptionError, match="cannot rebuild the saved prior"):
        fit.refit(**QUICK)
    with pytest.warns(distreg.InferenceWarning, match="saved fit had other defaults"):
        fit.kfold(2, seed=1, progress=False)


def test_an_own_family_keeps_a_name_that_a_built_in_one_takes(path, monkeypatch):
    class Own(real.Gaussian):
        name = "latecomer"

    class Later(real.Logistic):
        name = "latecomer"

    rows = cases["simulate"](30, 1)
    monkeypatch.setattr(registry, "_OWN", {})
    distreg.fit("y ~ x", rows, Own, **QUICK).save(path)
    monkeypatch.setitem(registry._REGISTRY, "latecomer", Later())
    distreg.fit("y ~ x", rows, "latecomer", **QUICK).save(other := path.with_name("later.nc"))
    with pytest.raises(distreg.OptionError, match="Run its definition again"):
        distreg.load(path)
    registry.register(Own)
    assert distreg.family("latecomer").distribution == Own()
    assert distreg.load(path).model.family.distribution == Own()
    assert distreg.load(other).model.family.distribution == Later()
