"""Whole studies over real processes."""

import base64
import shutil
import signal
from pathlib import Path

import pytest

import hanse
from tests.network.federation import COORDINATOR, Federation, wait_until, write_study
from tests.network.relay import Proxy
from tests.support import DATA, cohort, needs_data, weights_file

SCAFFOLD = "[training]\nalgorithm = 'scaffold'\nrounds = 40\nlocal_steps = 2\n[model]\nname = 'mlp'\nhidden = [4]\n"


def test_five_processes_give_the_simulations_model_and_each_site_its_own_report(tmp_path):
    table = cohort(400).assign(stage=lambda t: t.stage.mask(t.index == 1, "SECRET"))
    with Federation(write_study(tmp_path, "[model]\nsite_intercepts = true\n", table)) as run:
        run.serve()
        run.join_all()
        run.finish()
    simulated, pooled = hanse.simulate(run.study), run.result()
    assert {run.weights(name) for name in run.processes} == {weights_file(simulated.model)}
    assert pooled["metrics"] == simulated.metrics and pooled["baselines"] is None
    assert not any("metrics" in site or "intercepts" in site for site in pooled["sites"].values())
    for name in run.sites:
        own = run.result(name)["sites"]
        assert [site for site in own if "metrics" in own[site]] == [name]
        assert own[name]["metrics"] == simulated.sites[name]["metrics"]
        assert list(hanse.load_model(run.folder / name).card.site_intercepts) == [name]
        assert f"the copy of site {name}" in (run.folder / name / "report.html").read_text()
    kept = [path.read_bytes() for path in (run.folder / COORDINATOR).rglob("*") if path.is_file()]
    assert not any(b"SECRET" in content for content in [*kept, run.output(COORDINATOR).encode()])


@needs_data
def test_the_heart_study_through_a_proxy(tmp_path):
    for file in [Path(__file__).parents[2] / "examples" / "heart.toml", *DATA.glob("heart-disease/*.data")]:
        shutil.copy(file, tmp_path)
    with Proxy() as proxy, Federation(tmp_path / "heart.toml") as run:
        run.serve()
        run.join_all(HTTPS_PROXY=proxy.url)
        run.finish()
    assert run.weights() == run.simulated_weights() and set(proxy.targets) == {f"127.0.0.1:{run.port}"}


def test_a_proxy_with_a_password_and_a_public_name_that_only_it_knows(tmp_path):
    with Proxy(base64.b64encode(b"ann:p@ss").decode()) as proxy, Federation(write_study(tmp_path)) as run:
        run.serve("--address", "coordinator.invalid")
        run.join("s0", name="without", https_proxy=proxy.url)
        assert run.wait("without") == {"without": 2} and "wants a user and password" in run.output("without")
        run.join_all(https_proxy=proxy.url.replace("//", "//ann:p%40ss@"))
        run.finish(COORDINATOR, *run.sites)
    assert run.weights() == run.simulated_weights() and set(proxy.targets) == {f"coordinator.invalid:{run.port}"}


def test_transfers_go_on_from_where_they_were_cut(tmp_path):
    """No connection lasts for a whole model, so the run can end only by resuming."""
    tables = "[training]\nrounds = 2\nlocal_steps = 1\n[model]\nname = 'mlp'\nhidden = [800, 800]\n"
    with Proxy(cut_after=900_000) as proxy, Federation(write_study(tmp_path, tables)) as run:
        run.serve()
        run.join_all(HTTPS_PROXY=proxy.url)
        run.finish()
    assert len(run.weights()) > 2_500_000 and proxy.cuts > 30
    assert run.weights() == run.weights("s0") == run.simulated_weights()


@pytest.mark.parametrize("tables", ["", SCAFFOLD], ids=["exact", "scaffold"])
def test_killing_any_party_changes_nothing(tables, tmp_path):
    with Federation(write_study(tmp_path, tables)) as run:
        run.serve()
        run.join_all()
        run.wait_for("Roster")
        run.restart(COORDINATOR)
        for number, names in ((1, ["s1"]), (2, [COORDINATOR]), (4, ["s0", COORDINATOR, "s3"])):
            run.wait_for(f"Round {number * (5 if tables else 1)}")
            for name in names:
                run.restart(name)
        run.finish()
    assert {run.weights(name) for name in run.processes} == {run.simulated_weights()}
    rounds = [done["round"] for done in run.result()["rounds"]]
    assert rounds == list(range(1, len(rounds) + 1)) and run.output(COORDINATOR).count("Round 1,") <= 1


def test_a_missing_site_is_named_left_out_and_rejoins(tmp_path):
    tables = "[training]\nalgorithm = 'fedavg'\nrounds = 400\nlocal_steps = 1\n[federation]\ndeadline = 4\n"
    with Proxy() as proxy, Federation(write_study(tmp_path, tables)) as run:
        run.serve()
        for site in run.sites:
            run.join(site, **({"HTTPS_PROXY": proxy.url} if site == "s2" else {}))
        run.wait_for("Round 3 ")
        proxy.is_down = True
        proxy.cut()
        run.wait_for("Without site s2")
        run.processes[COORDINATOR].send_signal(
            signal.SIGSTOP
        )  # Paused, so that the run does not end before the site is back.
        proxy.is_down = False
        before = len(proxy.targets)
        wait_until(lambda: len(proxy.targets) > before)
        run.processes[COORDINATOR].send_signal(signal.SIGCONT)
        run.finish()
    result = run.result()
    assert "Site s2 is missing" in run.output(COORDINATOR) and "Site s2 is back" in run.output(COORDINATOR)
    assert any("s2" in done["missing"] for done in result["rounds"]) and not result["rounds"][-1]["missing"]
    assert result["notes"][-1].startswith("Site s2 was left out of") and result["metrics"]["auc"] > 0.6


def test_an_exact_fit_waits_for_every_site(tmp_path):
    with Federation(write_study(tmp_path, "[federation]\ndeadline = 0.2\n")) as run:
        run.serve()
        run.join_all()
        run.wait_for("Roster of keys", "s3")
        run.kill("s3")
        wait_until(lambda: run.output(COORDINATOR).count("Waiting for 's3'") >= 5)
        run.restart("s3")
        run.wait(COORDINATOR)
    assert run.weights() == run.simulated_weights()


def test_a_sites_bad_file_stops_the_run_with_its_cause_but_not_its_values(tmp_path):
    table = cohort(400).assign(age=lambda t: t.age.astype(str).mask((t.site == "s1") & (t.index > 390), "SECRET"))
    with Federation(write_study(tmp_path, table=table)) as run:
        run.serve()
        run.join_all()
        assert run.wait() == {COORDINATOR: 2, **dict.fromkeys(run.sites, 1)}
        assert all("s1" in run.output(name) and "Column 'age'" in run.output(name) for name in run.processes)
        assert [name for name in run.processes if "SECRET" in run.output(name)] == ["s1"]

        write_study(tmp_path)
        for name in list(run.processes):
            run.restart(name)
        run.finish()
    assert run.weights() == run.simulated_weights()


def test_a_full_disk_and_other_interruptions_lose_nothing(tmp_path):
    """A limit on the size of files stands in for the full disk."""
    with Federation(write_study(tmp_path, SCAFFOLD.replace("[4]", "[400]"))) as run:
        run.serve()
        run.join_all()
        run.wait_for("Round 2 ")
        run.processes[COORDINATOR].terminate()
        assert run.wait(COORDINATOR) == {COORDINATOR: 1} and "Stopped on request" in run.output(COORDINATOR)

        run.changes = ["training.rounds=41"]
        run.serve()
        assert run.wait(COORDINATOR) == {COORDINATOR: 2} and "--restart" in run.output(COORDINATOR)
        run.changes = []

        run.serve(prefix=["sh", "-c", 'ulimit -f 16 && exec "$@"', "sh"], PYTHONDONTWRITEBYTECODE="1")
        assert run.wait(COORDINATOR) == {COORDINATOR: 1} and "What was saved before is whole" in run.output(COORDINATOR)

        run.kill("s0")
        data = (tmp_path / "s0.csv").read_text()
        (tmp_path / "s0.csv").write_text(data[: data.rindex("\n", 0, -1) + 1])
        run.serve()
        run.restart("s0")
        assert run.wait("s0") == {"s0": 2} and "has changed since this run began" in run.output("s0")
        (tmp_path / "s0.csv").write_text(data)
        run.restart("s0")
        run.finish()
    assert run.weights() == run.simulated_weights() and run.output(COORDINATOR).count("Round 1 ") == 1


def test_commands_that_are_run_again_after_the_end_just_say_so(tmp_path):
    with Federation(write_study(tmp_path)) as run:
        run.serve()
        run.join_all()
        run.finish()
        before = run.result()
        for name in (COORDINATOR, "s0"):
            run.restart(name)
        run.finish()
    assert "The run has ended" in run.output("s0") and run.result() == before


PAUSE_BEFORE_THE_RECEIPT = """
import os, signal
from hanse.network.joining.participant import Participant

send = Participant._send_last_reply

def pause_and_send(*arguments):
    print("Paused", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    send(*arguments)

Participant._send_last_reply = pause_and_send
"""


def test_a_coordinator_that_restarts_before_a_sites_receipt_still_gets_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PAUSE_BEFORE_THE_RECEIPT)
    with Federation(write_study(tmp_path)) as run:
        run.serve()
        run.join("s0", PYTHONPATH=str(tmp_path))
        for site in run.sites[1:]:
            run.join(site)
        run.wait_for("Paused", "s0")
        run.finish(*run.sites[1:])
        run.restart(COORDINATOR)
        run.processes["s0"].send_signal(signal.SIGCONT)
        run.finish(seconds=30)
    assert "No receipt" not in run.output(COORDINATOR)


def test_a_study_that_divides_one_file_runs_unchanged(tmp_path):
    cohort(300)[["age", "dose", "sick", "site"]].to_csv(tmp_path / "all.csv", index=False)
    study = "[data]\ntarget = 'sick'\n[simulation]\nfile = 'all.csv'\nsite_column = 'site'\n"
    (tmp_path / "study.toml").write_text(study)
    with Federation(tmp_path / "study.toml") as run:
        run.serve()
        for site in ("s0", "s1", "s2", "s3"):
            arguments = ["--data", tmp_path / "all.csv", "--out", run.folder / site, "--approve", run.study.fingerprint]
            run.start(site, ["join", run.invitation(site), *arguments])
        run.finish()
        assert run.weights() == run.simulated_weights()

        # The fingerprint is the same without s3, whose sums the two runs together would give away.
        run.serve("--site", "s0", "--site", "s1", "--site", "s2")
        run.restart("s0")
        assert run.wait("s0") == {"s0": 2} and "differed only in 's3'" in run.output("s0")
