"""A real Dask scheduler and worker processes, on loopback."""

import os
import signal

import pytest
import torch
from distributed import Client, LocalCluster
from torch import nn

import hanse
from tests.network.federation import write_study
from tests.support import FEATURES, cohort, command, study, weights_file

TABLE = cohort(600, sites=6)


@pytest.fixture(scope="module")
def client():
    # Each address is given, or Dask would look for a route outward and listen on every interface.
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, memory_limit=0, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def crews_kept():
    from hanse.simulation.cluster import _KEPT

    return sorted(name for kept in _KEPT.values() for name in kept.crew.sites)


@pytest.mark.parametrize("target, data", [("sick", {}), ("days", {"event": "died"})])
def test_an_exact_fit_with_its_baselines(client, target, data):
    own = study(TABLE, target, data, simulation={})
    here, there = hanse.simulate(own), hanse.simulate(own, cluster=client)
    assert weights_file(there.model) == weights_file(here.model)
    assert (there.metrics, there.baselines, there.sites) == (here.metrics, here.baselines, here.sites)
    assert not any(client.run(crews_kept).values())


def test_each_worker_holds_its_own_sites_of_one_file(client):
    divided = hanse.Study(
        data={"target": "sick", "features": FEATURES},
        simulation={"file": TABLE, "sites": 10, "baselines": False},
        training={"algorithm": "fedavg", "rounds": 2},
    )
    held = []
    there = hanse.simulate(divided, cluster=client, progress=lambda line: held.append(client.run(crews_kept)))
    assert sorted(map(len, held[-1].values())) == [5, 5]
    torch.testing.assert_close(there.model.state, hanse.simulate(divided).model.state)


def test_the_command_takes_an_address_and_names_a_bad_file(client, tmp_path):
    study_file = write_study(tmp_path)
    arguments = ["simulate", study_file.name, "--out", "run", "--cluster", client.scheduler.address]
    assert command(*arguments, folder=tmp_path).returncode == 0
    assert (tmp_path / "run/model/model.safetensors").read_bytes() == weights_file(hanse.simulate(study_file).model)
    (tmp_path / "s2.csv").write_text("")
    done = command(*arguments, folder=tmp_path)
    assert done.returncode == 2 and "site s2" in done.stderr and "Traceback" not in done.stderr


def test_a_worker_killed_in_mid_round_costs_only_time(client, tmp_path):
    flag, parent = tmp_path / "kill a worker", os.getpid()

    def loss(outputs, classes):
        if os.getpid() != parent and flag.exists():
            try:
                flag.unlink()
            except FileNotFoundError:
                pass  # The other worker was quicker.
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return nn.functional.cross_entropy(outputs, classes)

    def model(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 8), nn.Dropout(0.2), nn.Linear(8, outputs))

    own = study(TABLE, model={"name": model, "loss": loss}, training={"algorithm": "scaffold", "rounds": 5})
    before = set(client.run(os.getpid).values())
    there = hanse.simulate(own, cluster=client, progress=lambda line: line.startswith("Round 2 ") and flag.touch())
    assert not flag.exists() and not before <= set(client.run(os.getpid).values())
    assert weights_file(there.model) == weights_file(hanse.simulate(own).model)


@pytest.mark.parametrize(
    "federation, security",
    [
        ({"schedule": "async", "update_bits": 8}, {}),
        ({"weighting": "learned"}, {}),
        ({"weighting": "validation", "schedule": "async"}, {"evaluation": "plain"}),
        ({"rule": "median", "schedule": "semi-sync"}, {"aggregation": "none"}),
    ],
    ids=str,
)
def test_other_schedules_and_weightings(client, federation, security):
    simulation = {
        "baselines": False,
        "batch_seconds": [1, 1.7],
        "corruption": [{"sites": ["s1"], "mode": "flip-labels"}],
    }
    tables = {"model": {"name": "mlp"}, "training": {"rounds": 4}, "federation": federation, "security": security}
    own = study(TABLE, simulation=simulation, **tables)
    here, there = (hanse.simulate(own, cluster=cluster, batched=False) for cluster in (None, client))
    assert weights_file(there.model) == weights_file(here.model) and there.costs == here.costs
