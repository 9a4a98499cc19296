"""pandas, masked and Dask arrays through every elementwise function."""

import numpy as np
import pytest
from support import require, same_bits

import certified_logei as cl

MEAN, STD = np.array([0.5, -2.0, 3.0, 1.0, -40.0]), np.array([1.0, 0.5, 2.0, 0.0, 1.0])
LABELS = list("abcde")
FUNCTIONS = {
    "log_h": lambda f, mean, std: f(mean),
    "log_ei": lambda f, mean, std: f(mean, std, 0.3),
    "ei": lambda f, mean, std: f(mean, std, 0.3, maximize=False),
    "log_ei_bounds": lambda f, mean, std: f(mean, std, 0.3),
    "log_pi": lambda f, mean, std: f(mean, std, 0.3),
    "log_prob_between": lambda f, mean, std: f(mean, std, mean - 2, 5.0),
    "log_ei_lognormal": lambda f, mean, std: f(mean, std, best=std + 2, maximize=False),
    "ei_lognormal": lambda f, mean, std: f(mean, std, best=2.0, maximize=False),
    "log_constrained_ei": lambda f, mean, std: f(mean, 0.5, 0.3, [(mean, std, -1.0, std)]),
}


def flat(results):
    if isinstance(results, tuple | list):
        return [leaf for part in results for leaf in flat(part)]
    return [results]


@pytest.fixture(
    params=[*FUNCTIONS, *(f"{name}_grad" for name in FUNCTIONS if "bounds" not in name)]
)
def score(request):
    call = FUNCTIONS[request.param.removesuffix("_grad")]
    return lambda mean, std: flat(call(getattr(cl, request.param), mean, std))


def test_series_are_paired_by_label(score):
    pd = require("pandas")
    results = score(pd.Series(MEAN, LABELS), pd.Series(STD, LABELS).iloc[::-1])
    for result, expected in zip(results, score(MEAN, STD), strict=True):
        assert list(result.index) == LABELS
        assert same_bits(result, expected)


def test_labels_that_disagree_are_refused():
    pd = require("pandas")
    mean = pd.Series(MEAN, LABELS)
    for labels in (list("abcdz"), range(5), list("aabcd")):
        with pytest.raises(ValueError, match="labels of std and mean disagree"):
            cl.log_ei(mean, pd.Series(STD, labels), 0.0)
    with pytest.raises(ValueError, match="disagree"):
        cl.log_ei(mean, pd.Series([1.0], ["a"]), 0.0)
    with pytest.raises(ValueError, match="best has none"):
        cl.log_ei(mean, pd.Series(STD, LABELS[::-1]), np.arange(5.0))
    with pytest.raises(ValueError, match="does not fit"):
        cl.log_ei(mean, np.ones((2, 5)), 0.0)


def test_frames_and_lists_of_series():
    pd = require("pandas")
    frame = pd.DataFrame([MEAN, MEAN + 1], ["x", "y"], LABELS)
    std = pd.Series(STD, LABELS).iloc[::-1]
    expected = cl.log_ei(frame.to_numpy(), STD, 0.0)
    assert cl.log_ei(frame, std, 0.0).equals(pd.DataFrame(expected, ["x", "y"], LABELS))
    assert same_bits(cl.log_ei([frame.loc["x"], frame.loc["y"].iloc[::-1]], std, 0.0), expected)


@pytest.mark.parametrize("dtype", ["Float32", "Float64", "Int64", "float32[pyarrow]"])
def test_missing_values_in_pandas(dtype):
    pd = require("pandas")
    require("pyarrow")
    mean = pd.Series([1, None], ["p", "q"], dtype)
    with pytest.raises(ValueError, match=r"mean\.loc\['q'\] is nan"):
        cl.log_ei(mean, 1.0, 0.0)
    result = cl.log_ei(mean, 1.0, 0.0, nan_policy="propagate")
    assert result.dtype == (np.float32 if "32" in dtype else np.float64)
    assert result.isna().tolist() == [False, True]


def test_masked_entries_are_not_scored(score):
    hidden = np.array([False, True, False, False, False])
    mean = np.ma.array(np.where(hidden, np.nan, MEAN), mask=hidden)
    for result, expected in zip(
        score(mean, np.where(hidden, -1, STD)), score(MEAN, STD), strict=True
    ):
        assert result.mask.tolist() == hidden.tolist()
        assert same_bits(result.compressed(), expected[~hidden])
        assert np.isnan(result.data[1])


def test_masks_broadcast_and_survive_lists():
    mean = np.ma.array(np.float32([1, 2]), mask=[0, 1])
    result = cl.log_ei([mean, mean[::-1]], np.ma.array(np.float32([[1], [1]]), mask=[0, 1]), 0.0)
    assert result.dtype == np.float32
    assert result.mask.tolist() == [[False, True], [True, True]]
    assert cl.log_ei(1.0, 1.0, np.ma.masked) is np.ma.masked
    assert cl.log_ei([1.0, np.ma.masked], 1.0, 0.0).mask.tolist() == [False, True]
    with pytest.raises(ValueError, match=r"std\[0\]"):
        cl.log_ei(mean, [-1.0, 1.0], 0.0)
    out = np.ma.array(np.zeros(2, np.float32), mask=[1, 0])
    assert cl.log_ei(mean, 1.0, 0.0, out=out) is out
    assert out.mask.tolist() == [False, True]


def test_dask_arrays_stay_lazy(score):
    dask, da = require("dask"), require("dask.array")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        results = score(da.from_array(MEAN, 2), da.from_array(STD, 3))
    for result, expected in zip(dask.compute(*results), score(MEAN, STD), strict=True):
        assert same_bits(result, expected)
    assert all(isinstance(result, da.Array) for result in results)


def test_dask_layouts():
    da = require("dask.array")
    mean, std = da.from_array(MEAN, 2), da.from_array(STD, 2)
    narrow = cl.log_ei(mean.astype(np.float32), 1.0, 1000.1)
    assert narrow.dtype == np.float32
    assert same_bits(narrow, cl.log_ei(np.float32(MEAN), 1.0, 1000.1))
    assert same_bits(cl.log_ei(mean, STD, mean.max()), cl.log_ei(MEAN, STD, 3.0))
    assert same_bits(cl.log_ei(mean.max(), 1.0, 0.0).compute(), cl.log_ei(3.0, 1.0, 0.0))
    outer = cl.log_ei(mean[:, None], std[None], 0.0)
    assert same_bits(outer, cl.log_ei(MEAN[:, None], STD[None], 0.0))
    chosen = cl.log_ei(mean[mean > 0], std[mean > 0], 0.0)
    assert same_bits(chosen.compute(), cl.log_ei(MEAN, STD, 0.0)[MEAN > 0])
    masked = cl.log_ei(da.ma.masked_less(mean, 0), std, 0.0).compute()
    assert masked.mask.tolist() == (MEAN < 0).tolist()


def test_dask_runs_one_task_for_each_chunk():
    dask, da = require("dask"), require("dask.array")
    mean, std = da.from_array(MEAN, 2), da.from_array(STD, 2)
    assert len(cl.log_ei(mean, std, 0.0).dask) == len((mean + std).dask)
    names = {cl.log_ei(mean, std, best, maximize=up).name for best in (0, 0, 1) for up in (0, 1)}
    assert len(names) == 4
    started = []
    with require("dask.callbacks").Callback(pretask=lambda key, *_: started.append(key)):
        dask.compute(*cl.ei_grad(mean, std, 0.0), scheduler="synchronous")
    assert sum("logei" in str(key) and "result" not in str(key) for key in started) == 3


def test_dask_errors():
    da, pd = require("dask.array"), require("pandas")
    mean = da.from_array(MEAN, 2)
    with pytest.raises(ValueError, match=r"std\[3\] is -1"):
        cl.log_ei(mean, da.from_array(np.array([1, 1, 1, -1.0, 1]), 2), 0.0).compute()
    with pytest.raises(ValueError, match="Squeeze"):
        cl.log_ei(mean, mean[:, None], 0.0)
    with pytest.raises(ValueError, match="best is nan"):
        cl.log_ei(mean, 1.0, np.nan)
    with pytest.raises(TypeError, match="labels"):
        cl.log_ei(mean, pd.Series(STD), 0.0)
    with pytest.raises(TypeError, match="out="):
        cl.log_ei(mean, 1.0, 0.0, out=np.empty(5))
    with pytest.raises(ValueError, match="differ in length"):
        cl.log_ei(mean[mean > 0.7], abs(mean)[mean > 2], 0.0).compute()


@pytest.mark.parametrize("axis", [0, -1])
def test_log_nei_drops_one_axis(axis):
    da, pd = require("dask.array"), require("pandas")
    mean = np.outer(STD[:3], MEAN)
    expected = cl.log_nei_grad(mean, STD, 0.3, axis=axis)
    lazy = cl.log_nei_grad(da.from_array(mean, 2), da.from_array(STD, 3), 0.3, axis=axis)
    frame = pd.DataFrame(mean, list("xyz"), LABELS)
    labelled = cl.log_nei_grad(frame, pd.Series(STD, LABELS).iloc[::-1], 0.3, axis=axis)
    for results in (lazy, labelled):
        assert all(map(same_bits, results, expected))
    assert list(labelled[0].index) == (list("xyz") if axis else LABELS)
    hidden = np.arange(15).reshape(3, 5) == 7
    masked = cl.log_nei(np.ma.array(mean, mask=hidden), STD, 0.3, axis=axis)
    assert same_bits(masked.compressed(), expected[0][~hidden.any(axis)])
    members = [da.from_array(row, 2) for row in mean]
    assert same_bits(cl.log_nei(members, STD, 0.3, axis=axis).compute(), expected[0])


def test_xarray_pairs_axes_by_name():
    xr = require("xarray")
    mean = xr.DataArray(np.outer(MEAN, STD), {"x": LABELS}, ("x", "y"))
    std = xr.DataArray(STD, {"x": LABELS}, "x")
    result = cl.log_ei(mean, std, 0.0)
    assert result.dims == ("x", "y")
    assert same_bits(result, cl.log_ei(mean.data, STD[:, None], 0.0))
    with pytest.raises(ValueError, match="align"):
        cl.log_ei(mean, std[::-1], 0.0)
    with pytest.raises(ValueError, match="align"):
        cl.log_ei(std, std[::-1], 0.0)
    bare = std.drop_vars("x")
    for pair in [(std, std), (bare, std), (std, bare), (std, 1.0)]:
        assert cl.log_ei(*pair, 0.0).indexes["x"].tolist() == LABELS
