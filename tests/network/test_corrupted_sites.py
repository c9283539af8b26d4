"""Weighting by merit over real processes, one of which has its labels the wrong way round."""

import pytest

import hanse
from tests.network.federation import COORDINATOR, Federation, write_study
from tests.support import cohort

TABLE = cohort(3000, sites=5).assign(sick=lambda table: table.sick.mask(table.site == "s1", 1 - table.sick))
DVW = "weighting = 'validation'\n[security]\nevaluation = 'plain'\n"


def with_restarts(folder, federation, rounds=8):
    with Federation(
        write_study(
            folder,
            f"[training]\nrounds = {rounds}\nlearning_rate = 0.1\nlocal_steps = 100\n[federation]\n{federation}",
            TABLE,
        )
    ) as run:
        run.serve()
        run.join_all(OMP_NUM_THREADS="1")
        run.wait_for("Round 1")
        run.restart("s2")
        run.restart(COORDINATOR)
        run.finish()
    assert len({run.weights(name) for name in run.processes}) == 1
    return run


@pytest.mark.parametrize(
    "federation",
    ["weighting = 'learned'", DVW, "rule = 'median'\n[security]\naggregation = 'none'"],
    ids=["learned", "validation", "median"],
)
def test_real_sites_give_the_simulations_model_through_restarts(federation, tmp_path):
    run = with_restarts(tmp_path, federation)
    assert run.weights() == run.simulated_weights()
    weights = {name: site["weight"] for name, site in run.result()["sites"].items()}
    assert min(weights, key=weights.get) == "s1"
    if "learned" in federation:
        assert list(run.result("s1")["suspects"]) == list(hanse.simulate(run.study).record.suspects) == ["s1"]
    if federation == DVW:
        assert "the sites s0, s1, s2, s3, s4" in (run.folder / "s0" / "sent.log").read_text()


@pytest.mark.parametrize("federation", ["weighting = 'learned'", DVW], ids=["learned", "validation"])
def test_asynchronously(federation, tmp_path):
    weights = {
        name: site["weight"]
        for name, site in with_restarts(tmp_path, f"schedule = 'async'\n{federation}", 12).result()["sites"].items()
    }
    assert min(weights, key=weights.get) == "s1"
