"""result.json. docs/results.md describes it."""

from typing import Any

import msgspec

from hanse.federation.costs import Cost
from hanse.models.metrics import Scores
from hanse.report.fairness import fairness
from hanse.report.record import Record, Round, SiteRecord
from hanse.report.suspects import suspects
from hanse.version import VERSION

FORMAT = 1


def document(record: Record) -> dict[str, Any]:
    baselines, target, costs = record.baselines, record.schema.target, record.costs
    return {
        "format": FORMAT,
        "name": record.settings.name,
        "fingerprint": record.fingerprint,
        "hanse_version": VERSION,
        "task": target.task,
        "classes": target.classes or None,
        "algorithm": record.algorithm,
        "l2": record.l2,
        **_scores(record.scores),
        "baselines": baselines
        and {
            "pooled": _values(baselines.pooled),
            "local": {name: _values(scores) for name, scores in baselines.local.items()},
            "by_size": baselines.by_size and _values(baselines.by_size),
            "clean_sites": baselines.clean_sites and _values(baselines.clean_sites),
        },
        "suspects": {
            suspect.name: _plain(record.suspects[suspect.name]) | {"sentence": suspect.sentence}
            for suspect in suspects(record)
        },
        "fairness": _plain(fairness(record)),
        "costs": _plain(costs and costs.total),
        "sites": {name: _site(site, costs.sites.get(name) if costs else None) for name, site in record.sites.items()},
        "rounds": [_round(done) for done in record.rounds],
        "coefficients": msgspec.to_builtins(record.coefficients),
        "privacy": None,
        "left_out_columns": record.left_out,
        "notes": record.notes,
        "failure": record.failure,
    }


def _round(done: Round) -> dict[str, Any]:
    return {
        "round": done.number,
        "seconds": done.seconds,
        "metrics": _values(done.scores),
        "missing": done.missing,
        "weights": done.weights,
        "cost": _plain(done.cost),
    }


def _site(site: SiteRecord, cost: Cost | None) -> dict[str, Any]:
    counts = site.counts
    return {
        "train_rows": counts.train,
        "validation_rows": counts.validation,
        "test_rows": counts.test,
        **{f"rows_{why}": rows for why, rows in (msgspec.to_builtins(site.left_out) or {}).items()},
        "weight": site.weight,
        "cost": _plain(cost),
        **(_scores(site.scores) if site.scores is not None else {}),
        **({"intercepts": site.intercepts} if site.intercepts is not None else {}),
        **({"log_head": site.log_head} if site.log_head else {}),
        "notes": site.notes,
    }


def _scores(scores: Scores) -> dict[str, Any]:
    return {
        "metrics": _values(scores),
        "intervals": {name: [m.low, m.high] for name, m in scores.items() if m.low is not None},
        "remarks": {name: m.remark for name, m in scores.items() if m.remark is not None},
    }


def _plain(value: object) -> Any:
    """As it is read back from the file, so with lists for tuples."""
    return msgspec.json.decode(msgspec.json.encode(value))


def _values(scores: Scores) -> dict[str, float | None]:
    return {name: metric.value for name, metric in scores.items()}
