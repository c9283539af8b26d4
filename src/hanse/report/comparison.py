"""The federation against its baselines, in sentences that claim no more than the intervals show."""

from collections import defaultdict
from enum import Enum, auto

from hanse.models.metrics import Metric, Scores, undefined
from hanse.report.formatting import counted, quoted, score, series
from hanse.report.glossary import LOWER_IS_BETTER
from hanse.report.record import Baselines

NOT_SCORED = undefined("Not scored.")


class Standing(Enum):
    """Of the federation against another model."""

    CLEARLY_AHEAD = auto()
    AHEAD = auto()
    LEVEL = auto()
    BEHIND = auto()
    CLEARLY_BEHIND = auto()
    UNKNOWN = auto()


_UNCLEAR = "but the intervals do not establish a difference."
_SENTENCES = {
    Standing.CLEARLY_AHEAD: "The federation did clearly better than {}: the intervals do not overlap.",
    Standing.AHEAD: f"The federation scored better than {{}}, {_UNCLEAR}",
    Standing.LEVEL: "The federation scored the same as {}.",
    Standing.BEHIND: f"The federation scored worse than {{}}, {_UNCLEAR}",
    Standing.CLEARLY_BEHIND: "The federation did clearly worse than {}: the intervals do not overlap.",
    Standing.UNKNOWN: "There is no score for {}.",
}


def standing(ours: Metric, theirs: Metric, name: str) -> Standing:
    if ours.value is None or theirs.value is None:
        return Standing.UNKNOWN
    if score(ours.value, name) == score(theirs.value, name):
        return Standing.LEVEL
    is_clear = _lies_below(ours, theirs) or _lies_below(theirs, ours)
    if (ours.value < theirs.value) == (name in LOWER_IS_BETTER):
        return Standing.CLEARLY_AHEAD if is_clear else Standing.AHEAD
    return Standing.CLEARLY_BEHIND if is_clear else Standing.BEHIND


def ranked_sites(baselines: Baselines, name: str) -> list[tuple[str, Metric]]:
    """The best first, and those with no score last."""
    sign = 1 if name in LOWER_IS_BETTER else -1
    metrics = [(site, scores.get(name, NOT_SCORED)) for site, scores in baselines.local.items()]
    return sorted(metrics, key=lambda entry: (entry[1].value is None, sign * (entry[1].value or 0)))


def averages(baselines: Baselines) -> dict[str, Scores]:
    """The federations that weigh sites by size alone, by label."""
    both = {"Plain averaging": baselines.by_size, "Averaging the clean sites": baselines.clean_sites}
    return {label: scores for label, scores in both.items() if scores is not None}


def verdicts(ours: Metric, baselines: Baselines, name: str) -> list[str]:
    groups = defaultdict(list)
    for site, theirs in ranked_sites(baselines, name):
        groups[standing(ours, theirs, name)].append(site)
    against_sites = [
        sentence.format(_sites_alone(groups[kind], len(baselines.local)))
        for kind, sentence in _SENTENCES.items()
        if groups[kind]
    ]
    against_pooling = _SENTENCES[standing(ours, baselines.pooled.get(name, NOT_SCORED), name)]
    against_averages = [
        _SENTENCES[standing(ours, scores.get(name, NOT_SCORED), name)].format(label.lower())
        for label, scores in averages(baselines).items()
    ]
    return [*against_averages, *against_sites, against_pooling.format("the model trained on all rows pooled")]


def _sites_alone(sites: list[str], total: int) -> str:
    if len(sites) == 1:
        return f"{quoted(sites[0])} alone"
    if len(sites) == total:
        return f"each of the {counted(total, 'site')} alone"
    names = f" ({series([quoted(site) for site in sites])})" if len(sites) <= 4 else ""
    return f"{len(sites):,} of the {counted(total, 'site')} alone{names}"


def _lies_below(first: Metric, second: Metric) -> bool:
    return first.high is not None and second.low is not None and first.high < second.low
