"""Summaries, selection and scaling laws, on groups of known curves."""

import csv

import numpy as np
import pytest
from scipy import stats
from synthetic import T, make, saved_times

from fastpg import analysis
from fastpg.errors import InputError

SHORT = saved_times(10**4, 10)


def powers(constants, t=SHORT, **columns):
    return make(np.ravel(constants)[:, None] / t, t, **columns)


def test_the_summary_takes_medians_over_the_runs_that_follow_the_law():
    curves = [1 / T, 2 / T, 6 / T, 0.1 + 1 / T, np.nan * T]
    columns = make(curves, status=["ok"] * 4 + ["diverged"], predicted_constant=[1, 2, 3, 9, 9])
    table = analysis.summary(columns)
    row = table.iloc[0]
    assert (row.law, row.runs, row.diverged) == ("power", "3/5", 1)
    assert (row.exponent, row.fitted, row.predicted) == pytest.approx((-1, 2, 2))
    assert "on a plateau (1)" in table.attrs["notes"][1]


def test_the_summary_shows_what_a_median_would_hide():
    curves = [1 / T, 1.01 / T, *(0.3 + 1 / T for _ in range(3))]
    table = analysis.summary(make(curves, predicted_constant=7.0))
    assert np.isnan(table.low[0]) and table.q10[0] < 2e-6 and table.q90[0] > 0.3
    assert ["fewer than half" in note for note in table.attrs["notes"][2:]] == [True, False]
    assert "over 10% from predicted" in table.attrs["notes"][3]
    sound = analysis.summary(powers([1, 1.01, 1.02, 1.03, 1.04], predicted_constant=1.0))
    assert sound.low[0] < 1.02 < sound.high[0] and len(sound.attrs["notes"]) == 1


def test_intervals_cover_the_true_median_and_are_seeded():
    constants = np.exp(np.random.default_rng(0).normal(size=(300, 25)))
    columns = powers(constants, eta=np.repeat(np.arange(300) + 1.0, 25))
    table = analysis.summary(columns)
    assert 0.9 < ((table.low < 1) & (table.high > 1)).mean() < 0.99
    assert table.equals(analysis.summary(columns))


def test_more_seeds_do_not_stand_in_for_more_instances():
    random = np.random.default_rng(1)
    constants = np.exp(random.normal(size=(10, 1)) + 0.01 * random.normal(size=(10, 100)))
    nested = analysis.summary(powers(constants, instance=np.repeat(np.arange(10), 100))).iloc[0]
    flat = analysis.summary(powers(constants)).iloc[0]
    assert nested.high - nested.low > 2 * (flat.high - flat.low)
    pinned = analysis.summary(powers(constants, instance=3)).iloc[0]
    assert pinned.low < pinned.fitted < pinned.high


def test_sampled_runs_are_fitted_by_their_mean_curve():
    constants = np.random.default_rng(2).exponential(size=200)
    row = analysis.summary(powers(constants, estimator="reinforce")).iloc[0]
    assert row.fitted == pytest.approx(constants.mean())
    assert (row.high - row.low) / 2 == pytest.approx(1.96 * stats.sem(constants), rel=0.15)
    assert (row.q10, row.q90) == pytest.approx(np.quantile(constants, [0.1, 0.9]) / 1e4)


def test_stuck_runs_are_counted_and_spoil_the_mean():
    gaps = np.array([1 / T] * 3 + [0.1 + 1 / T])
    row = analysis.summary(make(gaps, estimator="reinforce", optimal_prob=1 - 10 * gaps)).iloc[0]
    assert (row.law, row.stuck) == ("none", 0.25)


def test_groups_are_labelled_by_what_the_spec_said():
    said = ["theory", "theory", "0.5", "0.5"]
    table = analysis.summary(powers([1] * 4, eta=[0.1, 0.3, 0.5, 0.5], eta_spec=said))
    assert list(table.eta_spec) == ["theory", "0.5"]
    assert list(table.eta) == pytest.approx([0.2, 0.5])


@pytest.mark.parametrize(
    ("where", "seeds"),
    [
        ({"eta": "theory"}, [0]),
        ({"method.eta": "0.125"}, [0]),
        ({"ETA": " 1e0 "}, [2, 3]),
        ({"eta": 0.031623}, [1]),
        ({"eta": ["theory", 1]}, [0, 2, 3]),
        ({"eta": 1, "problem.actions": "5"}, [3]),
        ({"method.kind": "NPG"}, [1]),
        ({"name": "a"}, [0]),
        ({"seed": "2"}, [2]),
    ],
)
def test_where(where, seeds):
    columns = powers(
        [1] * 4,
        eta=[0.125, 10**-1.5, 1, 1],
        eta_spec=["theory", str(10**-1.5), "1.0", "1.0"],
        actions=[3, 3, 3, 5],
        method=["pg", "npg", "pg", "pg"],
        name=["a", "A", "b", "b"],
    )
    assert list(analysis.fit(columns, where=where).seed) == seeds


def test_best_names_each_winner_and_the_edge():
    grid = {"name": np.repeat(["a", "b"], 3), "eta": [0.1, 1, 10] * 2}
    table = analysis.summary(powers([3, 1, 2, 3, 2, 1], **grid), best="eta")
    assert list(table.eta) == [1, 10]
    assert table.attrs["notes"][-2:] == [
        "Best eta by final for a: 1.",
        "Best eta by final for b: 10, at the edge of the grid.",
    ]


@pytest.mark.parametrize("keys", [["eta", "beta"], "eta, beta"])
def test_best_tunes_several_keys_together(keys):
    grid = {"name": ["a"] * 4 + ["b"] * 2, "eta": [1, 1, 2, 2, 1, 2]}
    columns = powers([2, 3, 4, 1, 5, 6], beta=[5, 9, 5, 9, np.nan, np.nan], swept=["beta"], **grid)
    table = analysis.summary(columns, best=keys)
    assert list(table.fitted) == pytest.approx([1, 5])
    assert table.attrs["notes"][-1] == "Best eta by final for b: 1, at the edge of the grid."
    kept = analysis.summary(columns, where={"beta": 9})
    assert kept.attrs["notes"][-1] == "Left out for having no beta: b."


def test_best_by_the_worst_run():
    columns = powers([1, 1, 9, 2, 2, 2], eta=[1, 1, 1, 2, 2, 2])
    winners = [analysis.summary(columns, best="eta", by=by).eta[0] for by in ("final", "worst")]
    assert winners == [1, 2]


def test_a_problem_goes_by_its_name():
    lakes = {"problem.id": ["Lake", "Cliff"], "states": [16, 49], "swept": ["problem.id"]}
    assert list(analysis.summary(powers([1, 2], **lakes))["problem.id"]) == ["Lake", "Cliff"]
    assert list(analysis.fit(powers([1, 2], **lakes), where={"problem.id": "cliff"}).seed) == [1]


def test_best_by_each_criterion_with_divergence_last():
    curves = [np.where(T < 9e5, 1, 1e-9), 1 / T, 2 / T, 1e-12 / T, 1e-12 / T, np.nan * T]
    columns = make(
        curves,
        eta=[1, 2, 3, 4, 4, 4],
        status=["ok"] * 5 + ["diverged"],
        hitting_time=np.array([[1, -1], [1, 50], [9, 20], [1, 1], [1, 1], [1, 1]]),
        target=[0.99999999, 0.01],
        target_metric=["gap", "gap"],
    )
    for by, winner in {"final": 1, "area": 2, "hitting_time": 3}.items():
        assert list(analysis.summary(columns, best="eta", by=by).eta) == [winner]
    assert {"t at gap = 0.99999999", "t at gap = 0.01"} < set(analysis.summary(columns))


def test_scaling_finds_each_familys_exponent():
    eta = np.tile([0.1, 0.3, 1.0], 2)
    curves = np.vstack([2 / (eta[:3, None] * T), np.exp(-1e-3 * eta[:3, None] ** 2 * T)])
    table = analysis.scaling(make(curves, eta=eta, tau=np.repeat([0, 0.2], 3)), "method.eta")
    np.testing.assert_allclose(table[["exponent", "coefficient"]], [[-1, 2], [2, 1e-3]], rtol=1e-6)


def test_the_scaling_interval_is_students_for_single_runs():
    x, y = np.array([2, 4, 8, 16, 32]), np.array([1.0, 2.3, 3.7, 8.9, 15.0])
    columns = powers(y, states=x, branching=x, swept=["branching"])
    row, line = analysis.scaling(columns, "states").iloc[0], stats.linregress(np.log(x), np.log(y))
    half = stats.t.ppf(0.975, 3) * line.stderr
    assert (row.low, row.high) == pytest.approx((line.slope - half, line.slope + half))


@pytest.mark.parametrize("seeds", [3, 21])
def test_the_scaling_interval_carries_the_spread_over_seeds(seeds):
    constants = np.outer([1, 2, 4], np.exp(np.linspace(-1, 1, seeds)))
    row = analysis.scaling(powers(constants, eta=np.repeat([1.0, 2, 4], seeds)), "eta").iloc[0]
    assert row.exponent == pytest.approx(1)
    assert row.high > 1.2


def test_gamma_enters_as_the_horizon_and_steps_as_the_final_value():
    gamma = np.array([0.5, 0.9, 0.99])
    by_gamma = analysis.scaling(powers((1 - gamma) ** -3, gamma=gamma), "gamma")
    steps = np.array([100, 1000, 10000])
    by_steps = analysis.scaling(powers(steps**0.5, steps=steps), "steps")
    assert (by_gamma.exponent[0], by_steps.exponent[0]) == pytest.approx((3, -0.5))


def test_runs_that_miss_the_target_are_counted_and_rank_last():
    times = np.array([10, 10, 10, 1, 100, -1, 5, -1, -1])[:, None]
    columns = powers(
        [1] * 9,
        actions=np.repeat([2, 20, 200], 3),
        hitting_time=times,
        target=[0.1],
        target_metric=["gap"],
    )
    table = analysis.scaling(columns, "actions", of="hitting_time")
    assert (table.exponent[0], table.points[0], table.missed[0]) == pytest.approx((1, 2, 3))
    assert "3 runs never hit" in table.attrs["notes"][1]


def test_scaling_follows_the_best_step_at_each_size():
    columns = powers([2, 9, 9, 4], states=[2, 2, 4, 4], eta=[0.1, 1, 0.1, 1])
    assert list(analysis.scaling(columns, "states", best="eta").exponent) == pytest.approx([1])


@pytest.mark.parametrize(
    ("against", "of", "words"),
    [
        ("tau", None, "one value"),
        ("init", None, "not numbers"),
        ("eta", "speed", "unknown outcome"),
        ("eta", "hitting_time", "add targets"),
    ],
)
def test_bad_scalings_are_named(against, of, words):
    with pytest.raises(InputError, match=words):
        analysis.scaling(powers([1, 2], eta=[1, 2], init=["uniform", "random"]), against, of=of)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "@a", " -b", "+c", 'x, "y"\nz', "é", "-1"]
    analysis.write_table(analysis.fit(powers([1] * 7, name=names)), tmp_path / "fit.csv")
    with open(tmp_path / "fit.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'" + name for name in names[:4]] + names[4:]
    assert float(rows[0]["exponent"]) == pytest.approx(-1)


def test_a_latex_table_keeps_names_as_text_and_small_numbers_whole(tmp_path):
    table = analysis.summary(powers([2.5e-7, 3], name=["[a]_&\n\\input{x}", "b"]))
    table["gamma"] = 0.999999
    analysis.write_table(table, tmp_path / "table.TEX")
    rows = (tmp_path / "table.TEX").read_text().splitlines()
    assert rows[0].startswith("% Curve") and "low" not in rows[3] and rows[-2] == r"\bottomrule"
    assert rows[5].startswith(r"{[}a]\_\& \textbackslash{}input\{x\} & power & 1/1 & $-1$ & ")
    assert r"$2.5 \times 10^{-7}$ & $2.5 \times 10^{-11}$" in rows[5]
    assert rows[5].endswith(r"$0.999999$ \\")
