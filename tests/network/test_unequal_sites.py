"""Semi-synchronous and asynchronous training over real processes, one of which is slow."""

import pytest

import hanse
from tests.network.federation import COORDINATOR, Federation, write_study
from tests.network.relay import Proxy
from tests.support import cohort

MODEL = """
import os
import time
import torch

class Slow(torch.nn.Sequential):
    def forward(self, inputs):
        time.sleep(float(os.environ.get("BATCH_SECONDS", 0)) * self.training)
        return super().forward(inputs)

def build(inputs):
    return Slow(torch.nn.Linear(inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
"""


def unequal(folder, tables):
    (folder / "slow.py").write_text(MODEL)
    return Federation(write_study(folder, f"[model]\nname = 'slow.py:build'\n{tables}", cohort(1200)))


def start(run, slow=0.03):
    run.serve()
    for site in run.sites:
        run.join(site, BATCH_SECONDS=str(slow if site == "s3" else 0.002), OMP_NUM_THREADS="1")


def test_semi_sync_gives_quick_sites_more_steps_and_survives_restarts(tmp_path):
    with unequal(tmp_path, "[training]\nrounds = 8\n[federation]\nschedule = 'semi-sync'\nupdate_bits = 8\n") as run:
        start(run)
        run.wait_for("Round 1")
        run.restart("s1")
        run.restart(COORDINATOR)
        run.finish()
    result = run.result()
    steps = {name: site["cost"]["iterations"] for name, site in result["sites"].items()}
    assert steps["s0"] > 2 * steps["s3"] and result["metrics"]["auc"] > 0.65
    assert len({run.weights(name) for name in run.processes}) == 1
    assert "batch_seconds" in (run.folder / "s0" / "sent.log").read_text()


@pytest.mark.parametrize(
    "tables", ["update_bits = 8", "weighting = 'staleness'\n[security]\naggregation = 'none'"], ids=["masked", "singly"]
)
def test_async_does_not_wait_for_the_slow_site_and_survives_restarts(tables, tmp_path):
    with unequal(tmp_path, f"[training]\nrounds = 6\n[federation]\nschedule = 'async'\n{tables}\n") as run:
        start(run)
        for number, names in ((1, ["s3"]), (2, [COORDINATOR, "s0"])):
            run.wait_for(f"Round {number}")
            for name in names:
                run.restart(name)
        run.finish()
    result = run.result()
    updates = {name: site["cost"]["updates"] for name, site in result["sites"].items()}
    assert updates["s1"] > 1.5 * updates["s3"] >= 9 and result["metrics"]["auc"] > 0.65
    assert len(result["rounds"]) == 6 and all(done["metrics"] for done in result["rounds"])
    assert len({run.weights(name) for name in run.processes}) == 1
    assert not list((run.folder / COORDINATOR / "state").rglob("job-*"))


def test_async_ends_without_a_site_that_is_gone(tmp_path):
    with unequal(tmp_path, "[training]\nrounds = 4\n[federation]\nschedule = 'async'\ndeadline = 3\n") as run:
        start(run)
        run.wait_for("Round 1")
        run.kill("s3")
        run.finish(COORDINATOR, "s0", "s1", "s2")
    assert list(run.result()["rounds"][-1]["missing"]) == ["s3"]


def test_the_accounts_hold_the_bytes_that_pass_and_a_simulation_foresees_them(tmp_path):
    tables = "[model]\nname = 'mlp'\nhidden = [600, 600]\n[training]\nrounds = 3\nlocal_steps = 2\n"
    with Proxy() as proxy, Federation(write_study(tmp_path, f"{tables}[federation]\nupdate_bits = 8\n")) as run:
        run.serve()
        run.join_all(HTTPS_PROXY=proxy.url)
        run.finish()
    real, simulated = run.result(), hanse.simulate(run.study.changed({"simulation.baselines": False}), batched=False)
    kinds = ("bytes_up", "bytes_down", "other_bytes")
    delivery = 4 * len(run.weights())
    assert sum(real["costs"][kind] for kind in kinds) + delivery == pytest.approx(proxy.carried, rel=0.03)
    for kind in (*kinds, "updates", "iterations"):
        assert real["costs"][kind] == pytest.approx(simulated.costs[kind], rel=0.01)
    assert run.weights() == run.simulated_weights()
    worst = simulated.fairness["worst"]["value"]
    assert (
        real["fairness"]["worst"] is None
        and real["fairness"]["worst_band"][0] <= worst < real["fairness"]["worst_band"][1]
    )
