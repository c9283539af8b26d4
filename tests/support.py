"""Made-up cohorts, and ways to run and watch a study."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.federation.coordinator import coordinate
from hanse.federation.remote import Past, RemoteSites
from hanse.federation.requests import Call, Collect
from hanse.federation.site import Site
from hanse.federation.survey import survey
from hanse.plan.plan import Plan
from hanse.secure.interface import Collector
from hanse.simulation.engine import load_holdings

DATA = Path(os.environ.get("HANSE_DATA") or Path(__file__).parents[2] / "shared" / "data")
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here: set HANSE_DATA")
FEATURES = ["age", "income", "dose", "smoker"]


def cohort(rows=400, seed=0, sites=4):
    """Patients whose sites differ, with an outcome for each task."""
    rng = np.random.default_rng(seed)
    site = rng.integers(sites, size=rows)
    table = pd.DataFrame(
        {
            "age": rng.normal(55 + 3 * site, 10).round(1),
            "income": rng.normal(3e6, 1e6, rows).round(2),
            "dose": rng.gamma(2, 1e-8, rows),
            "smoker": rng.integers(2, size=rows),
            "stage": rng.choice(["I", "II", "III"], rows),
        }
    )
    risk = 0.06 * (table.age - 60) - 4e-7 * (table.income - 3e6) + 2e7 * table.dose + 0.6 * table.smoker - 0.7
    risk += 0.5 * (table.stage == "III") + 0.3 * (site % 2)
    return table.assign(
        sick=(rng.random(rows) < 1 / (1 + np.exp(-risk))).astype(int),
        pressure=120 + 8 * risk + rng.normal(0, 5, rows),
        visits=rng.poisson(np.exp(0.5 * risk)),
        grade=np.array(["high", "low", "medium"])[
            np.argmax(np.outer(risk, [1, -1, 0]) + rng.gumbel(size=(rows, 3)), 1)
        ],
        days=np.ceil(rng.exponential(10 * np.exp(-risk))),
        died=(rng.random(rows) < 0.7).astype(int),
        site=[f"s{number}" for number in site],
        fold=np.where(np.arange(rows) % 4 == 0, "test", "train"),
    )


def by_site(table):
    return {name: own.drop(columns="site").reset_index(drop=True) for name, own in table.groupby("site")}


def study(sites, target="sick", data=None, **tables):
    """Of a cohort's table, or of a table for each site."""
    sites = by_site(sites) if isinstance(sites, pd.DataFrame) else sites
    data = {"target": target, "features": FEATURES, "split": "fold", **(data or {})}
    tables.setdefault("simulation", {"baselines": False})
    return hanse.Study(data={key: value for key, value in data.items() if value is not None}, sites=sites, **tables)


def run(*arguments, **tables):
    return hanse.simulate(study(*arguments, **tables))


def spoil_changes(monkeypatch, rows, spoil):
    """At the site with so many training rows, where it trains on its own."""
    from hanse.learning.gradient.trainer import Trainer  # Here, since torch is slow to import.

    train = Trainer.train

    def spoilt(trainer, job, *others):
        done = train(trainer, job, *others)
        done.change["weight"] = spoil(done.change["weight"]) if len(job.rows) == rows else done.change["weight"]
        return done

    monkeypatch.setattr(Trainer, "train", spoilt)


def weights_file(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        return (Path(folder) / "model.safetensors").read_bytes()


def command(*arguments, folder=None, **environment):
    """`hanse`, as a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "hanse", *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


@dataclass
class Traffic:
    """All that passed between the coordinator and the sites."""

    replies: list = field(default_factory=list)  # (site, message, reply)
    blocks: list = field(default_factory=list)  # (site, request, blocks)
    opened: list = field(default_factory=list)  # (question, sites, totals)

    def totals_of(self, kind):
        return [totals for question, _, totals in self.opened if type(question).__name__ == kind and totals]


def watch(study, monkeypatch):
    traffic, reply, contribute, open_sum = Traffic(), Site.reply, Site.contribute, Collector.open

    def recorded_reply(site, message):
        traffic.replies.append((site.holdings.name, message, reply(site, message)))
        return traffic.replies[-1][2]

    def recorded_contribution(site, request):
        traffic.blocks.append((site.holdings.name, request, [bytes(block) for block in contribute(site, request)]))
        return traffic.blocks[-1][2]

    def recorded_opening(collector, unlock):
        opened = open_sum(collector, unlock)
        traffic.opened.append((traffic.replies[-1][1], list(collector.received), opened.totals))
        return opened

    with monkeypatch.context() as patch:
        patch.setattr(Site, "reply", recorded_reply)
        patch.setattr(Site, "contribute", recorded_contribution)
        patch.setattr(Collector, "open", recorded_opening)
        plan, sites = plan_and_sites(study)
        return drive(coordinate(plan, RemoteSites(list(sites), plan.scheme, Past(), False)), sites), traffic


def plan_and_sites(study):
    plan = Plan(study)
    holdings = load_holdings(plan, lambda step: None)
    return plan, {own.name: Site(own, plan.scheme, [site.name for site in holdings]) for own in holdings}


def drive(program, sites):
    """Each message goes to each site in turn, as it would over a network."""
    outcome = None
    while True:
        try:
            request, outcome = program.send(outcome), None
        except StopIteration as finished:
            return finished.value
        if isinstance(request, Call):
            outcome = {name: sites[name].reply(request.message) for name in request.sites}
        elif isinstance(request, Collect):
            offers = request.request.offers
            outcome = {
                name: request.collector.add_for([name], sites[name].contribute(request.request)) for name in offers
            }


def surveyed(study):
    """The sites once they have agreed on the features, and the schema."""
    plan, sites = plan_and_sites(study)
    return sites, drive(survey(RemoteSites(list(sites), plan.scheme, Past(), False), plan.settings), sites).schema
