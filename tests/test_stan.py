"""Stan programs, in the real CmdStan. Each takes half a minute to compile, so there are few."""

import numpy as np
import pytest
from scipy import stats

from sbc_dropout import InputError, calibrate, compare_models
from sbc_dropout.core.records import Settings, StanProgram
from sbc_dropout.engine.code import user_code
from sbc_dropout.frameworks.cmdstan import _as_csv, compile_program
from sbc_dropout.frameworks.stan_source import Observed, find_observed, is_size, read_declarations
from tests.helpers import ROOT, assert_matches, draw, prepared, study_of

EXAMPLES = ROOT / "experiments" / "stan"
RIGHT = str(EXAMPLES / "waiting.stan")
WAITS = np.array([0.2, 0.9, 0.4, 1.3, 0.1, 0.6, 0.3, 0.5])


def generator(seed):
    rng = np.random.default_rng(seed)
    rate = rng.gamma(4, 1 / 2)
    return {"rate": rate}, {"wait": rng.exponential(1 / rate, rng.integers(8, 14))}


def scale_generator(seed):
    truth, data = generator(seed)
    return truth, {"wait": data["wait"] * truth["rate"] ** 2}


@pytest.mark.parametrize("sampler", ["stan", "nuts"])
def test_a_program_gets_its_exact_posterior_and_density(sampler):
    study = study_of(RIGHT, {"unused": WAITS}, generator=generator)
    fitter = prepared(sampler, study, Settings())
    for seed in (1, 2):
        data = draw(study, seed).data
        exact = stats.gamma(4 + len(data["wait"]), scale=1 / (2 + data["wait"].sum()))
        draws = fitter.fit(data, seed).draws
        assert_matches(draws, {"rate": {"mean": exact.mean(), "sd": exact.std()}}, 0.2)
        np.testing.assert_array_equal(draws["rate"], fitter.fit(data, seed).draws["rate"])
        found = study.derive({"rate": np.array([1.0, 2.0])}, data)["log_density"]
        assert np.diff(found) == pytest.approx(np.diff(exact.logpdf([1, 2])))


def test_a_stan_generator_makes_a_right_program_faithful(tmp_path, without_pages):
    short = {"adapter": "stan", "options": {"model": RIGHT}, "chains": 1, "warmup": 150}
    results = calibrate(
        None,
        tmp_path,
        generator=EXAMPLES / "generator.stan",
        table={"N": 12},
        density_check=750,
        approaches={"right": short},
    )
    assert (
        results.verdicts["verdict"].item() == "faithful" and results.verdicts["pairs"].item() >= 30
    )


def test_a_rate_for_a_scale_is_biased(tmp_path, without_pages):
    results = calibrate(RIGHT, tmp_path, generator=scale_generator, simulations=20, workers=1)
    assert results.verdicts.loc["nuts", ["verdict", "cause"]].tolist() == ["biased", "model"]


def test_compare_takes_log_lik_from_the_generated_quantities(tmp_path):
    results = compare_models({"stan": RIGHT}, tmp_path, table={"Wait": WAITS}, workers=1)
    exact = stats.lomax.logpdf(WAITS, 4 + 7, scale=2 + WAITS.sum() - WAITS).sum()
    assert results.models["elpd_loo"].item() == pytest.approx(exact, abs=0.1)
    assert results.models["fits_data"].item()


def test_bad_programs_and_data_are_refused_in_stans_words(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"(?s)bad.stan does not compile.*'x' not in scope|\"x\""):
        compile_program(StanProgram("bad.stan", "model { x ~ std_normal(); }"))
    with pytest.raises(InputError, match=r"declares the data '(N|wait)'"):
        draw(study_of(RIGHT, generator=lambda seed: ({"rate": 1.0}, {"waits": WAITS})))
    with pytest.raises(InputError, match=r"wait\[1\] is -0.2"):
        draw(study_of(RIGHT, generator=lambda seed: ({"rate": 1.0}, {"wait": -WAITS})))
    with pytest.raises(InputError, match="can't be simulated forward"):
        calibrate(RIGHT, tmp_path)
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(InputError, match=r"CmdStan was not found\. Get it with"):
        calibrate(RIGHT, tmp_path, generator=generator)


def test_an_included_file_is_part_of_the_program(tmp_path):
    (tmp_path / "a.stan").write_text('functions {\n  #include "parts.stanfunctions"\n}')
    (tmp_path / "parts.stanfunctions").write_text("real one() { return 1; }")
    assert user_code("a.stan", tmp_path).text == "functions {\nreal one() { return 1; }\n}"


def test_draws_are_written_with_the_first_index_fastest():
    assert _as_csv({"m": np.arange(6.0).reshape(1, 2, 3), "s": np.ones(1)}).split() == [
        "m.1.1,m.2.1,m.1.2,m.2.2,m.1.3,m.2.3,s",
        "0,3,1,4,2,5,1",
    ]


def test_sizes_are_read_from_the_data_block():
    text = """data { int N, J; // array[Q] real old;
        array[N] int<lower=1, upper=J> g; array[N] vector<lower=0>[K] x; }
        transformed data { int M = 2; } parameters { vector[J] a; }"""
    found = read_declarations(text)
    assert list(found) == ["N", "J", "g", "x"]
    assert (found["g"], found["x"].sizes) == ((["N"], "J"), ["N", "K"])
    assert is_size("J", text) and not is_size("N", text)


@pytest.mark.parametrize(
    ("statement", "observed"),
    [
        ("log_lik[n] = poisson_log_lpmf(y[n] | a[g[n]]);", Observed("y", "", True)),
        ("log_lik[n] = normal_lpdf(log_y[n] | f(a), s);", Observed("y", "log", False)),
        ("log_lik[n] = normal_lpdf(log(y[n]) | a, s) - log(y[n]);", None),
        ("log_lik[n] = normal_lpdf(y[n] - a | 0, s);", None),
    ],
)
def test_the_outcome_is_found_only_where_it_is_plain(statement, observed):
    text = f"""data {{ vector[N] y; }} transformed data {{ vector[N] log_y = log(y); }}
        generated quantities {{ for (n in 1:N) {statement} }}"""
    assert find_observed(text, ["y"]) == observed
