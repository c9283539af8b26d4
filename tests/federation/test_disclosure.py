"""What the coordinator really receives, against what `hanse check` says."""

import numpy as np
import pandas as pd
import pytest

import hanse
from hanse.plan.disclosure import who_sees_what
from hanse.plan.plan import Plan
from tests.support import by_site, cohort, run, study, watch

TABLE = cohort(400)
SETTINGS = [{}, {"model": {"site_intercepts": True, "l2": 0}}, {"model": {"name": "mlp"}, "training": {"rounds": 2}}]


@pytest.mark.parametrize("tables", SETTINGS)
def test_the_coordinator_reads_only_keys_names_and_counts(tables, monkeypatch):
    outcome, traffic = watch(study(TABLE, **tables), monkeypatch)
    readable = {type(reply).__name__ for _, _, reply in traffic.replies if reply is not None}
    assert readable == {"Ready", "Introduction", "RowCounts"} and not outcome.site_scores
    assert {len(sites) for _, sites, _ in traffic.opened} == {4}
    sent = np.frombuffer(b"".join(b"".join(blocks) for site, _, blocks in traffic.blocks if site == "s0"), np.uint8)
    assert np.mean(sent == 0) < 0.006  # Unmasked, most bytes are zero.


def test_unmasked_messages_are_readable_and_the_study_says_so(monkeypatch):
    unmasked = study(TABLE, security={"aggregation": "none"})
    _, traffic = watch(unmasked, monkeypatch)
    assert np.mean(np.frombuffer(b"".join(traffic.blocks[0][2]), np.uint8) == 0) > 0.5
    assert "unmasked" in str(who_sees_what(Plan(unmasked), 4).parties["The coordinator"])


def test_site_metrics_are_sent_only_if_the_study_shares_them(monkeypatch):
    sharing = study(TABLE, security={"share_site_metrics": True})
    assert watch(sharing, monkeypatch)[0].site_scores.keys() == {"s0", "s1", "s2", "s3"}
    assert "own metrics" in str(who_sees_what(Plan(sharing), 4).parties["The coordinator"])
    assert "own metrics" not in str(who_sees_what(Plan(study(TABLE)), 4).parties)


@pytest.mark.parametrize("copies", [1, 4])
def test_no_bin_split_by_class_holds_fewer_than_five_people(copies, monkeypatch):
    table = TABLE.assign(who=range(len(TABLE))).loc[TABLE.index.repeat(copies)]
    _, traffic = watch(study(table, "grade", {"subject": "who"}), monkeypatch)
    [histograms] = traffic.totals_of("ScoreHistograms")
    assert all(h.sum(axis=0).min() >= 5 * copies and h.shape[1] > 8 for h in histograms.values())


def test_a_class_of_few_test_rows_gets_no_figures_of_its_own(monkeypatch):
    first_test_row = (TABLE.fold == "test").idxmax()
    table = TABLE.assign(sick=TABLE.sick.where(TABLE.fold == "train", TABLE.index == first_test_row).astype(int))
    outcome, traffic = watch(study(table), monkeypatch)
    assert not traffic.totals_of("ClassTotals") and not traffic.totals_of("ScoreHistograms")
    assert outcome.scores["sensitivity"].value is None and outcome.scores["accuracy"].value is not None


def test_no_hessian_is_opened_that_would_give_rows_or_a_site_away(monkeypatch):
    wide = TABLE[:60].join(pd.DataFrame(np.random.default_rng(0).normal(size=(60, 30))).add_prefix("gene"))
    registry = TABLE.assign(sick=(TABLE.site == "s0").astype(int))
    for hazardous in (study(wide, data={"features": ["gene*"]}), study(registry)):
        assert not watch(hazardous, monkeypatch)[1].totals_of("Derivatives")
        assert "not fitted exactly" in " ".join(hanse.simulate(hazardous).notes)
        with pytest.raises(hanse.InputError, match="not safe here"):
            hanse.simulate(hazardous.changed({"training.algorithm": "newton"}))


def test_a_sites_own_row_of_the_hessian_is_not_in_the_sum(monkeypatch):
    _, traffic = watch(study(TABLE, model={"site_intercepts": True, "l2": 0}), monkeypatch)
    for totals in traffic.totals_of("Derivatives"):
        hessian = np.zeros((5, 5))
        hessian[np.tri(5, dtype=bool)] = totals["hessian"]
        assert np.abs(hessian[:, 0]).max() < 1e-9 < hessian[1, 1]


def test_test_rows_at_too_few_sites_are_not_summed(monkeypatch):
    table = TABLE.assign(fold=TABLE.fold.where(TABLE.site == "s0", "train"))
    outcome, traffic = watch(study(table), monkeypatch)
    assert not traffic.totals_of("MetricTotals") and outcome.scores["auc"].value is None
    simulated = run(table)
    assert simulated.metrics["auc"] > 0.5 and "would be withheld" in simulated.notes[-1]


def test_two_sites_a_dominant_site_and_sampling_are_put_in_words():
    def cautions(sites, **tables):
        return " ".join(run(sites, **tables).record.disclosure.cautions)

    sites = by_site(TABLE)
    assert "learns the other's" in cautions({name: sites[name] for name in ("s0", "s1")})
    assert "Site s0 holds 8" in cautions({name: own if name == "s0" else own[:6] for name, own in sites.items()})
    assert "different sites" in cautions(sites, federation={"sites_per_round": 3}, training={"rounds": 1})
    assert not any(words in cautions(sites) for words in ("the other's", "holds", "different sites"))


def test_one_site_cannot_pass_as_masked():
    with pytest.raises(hanse.InputError, match="With one site"):
        run({"only": TABLE})
    assert run({"only": TABLE}, security={"aggregation": "none"}).metrics["auc"] > 0.6
