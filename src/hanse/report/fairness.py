"""How evenly the model serves the sites: the worst site, and the spread."""

import statistics

from msgspec import Struct

from hanse.data.schema import FEWEST_SUBJECTS
from hanse.federation.spread import Band, Spread
from hanse.report.comparison import NOT_SCORED
from hanse.report.formatting import counted, quoted, score, series
from hanse.report.glossary import LOWER_IS_BETTER, TITLES
from hanse.report.record import Record

# Not the AUC: a site with one class has none, and is often the worst served.
_METRICS = ("accuracy", "mae", "c_index", "c_index_within_sites")


class SiteScore(Struct, frozen=True):
    site: str
    value: float
    test_rows: int


class Fairness(Struct, frozen=True, kw_only=True):
    """It has the sites' figures, or only bands, or only a remark on why it has neither."""

    metric: str | None = None
    worst: SiteScore | None = None
    best: SiteScore | None = None
    median: float | None = None
    standard_deviation: float | None = None
    worst_band: Band | None = None
    best_band: Band | None = None
    sites_not_counted: list[str] = []
    remark: str | None = None


def fairness(record: Record) -> Fairness:
    if name_and_sites := ranked(record):
        name, sites = name_and_sites
        values, scored = [site.value for site in sites], {site.site for site in sites}
        return Fairness(
            metric=name,
            worst=sites[0],
            best=sites[-1],
            median=statistics.median(values),
            standard_deviation=statistics.pstdev(values),
            sites_not_counted=[site for site in record.sites if site not in scored],
        )
    return _in_bands(record, record.spread) if record.spread else Fairness(remark=_why_none(record))


def ranked(record: Record) -> tuple[str, list[SiteScore]] | None:
    """The metric, and the sites that have it, the worst first. None where sites keep their scores."""
    for name in _METRICS if _has_site_scores(record) else ():
        sites = [
            SiteScore(label, value, site.counts.test)
            for label, site in record.sites.items()
            if (value := (site.scores or {}).get(name, NOT_SCORED).value) is not None
        ]
        if sites:
            return name, sorted(sites, key=lambda site: site.value, reverse=name in LOWER_IS_BETTER)
    return None


def sentences(record: Record) -> list[str]:
    found = fairness(record)
    name, lines = found.metric or "", []
    if found.worst and found.best:
        worst, rows = found.worst, counted(found.worst.test_rows, "test row")
        low, high = (score(value, name) for value in sorted([worst.value, found.best.value]))
        lines += [
            f"{TITLES[name]} is worst at {quoted(worst.site)}: {score(worst.value, name)} on {rows}.",
            f"Over the sites it runs from {low} to {high}, with a median of {score(found.median or 0.0, name)} and a "
            f"standard deviation of {score(found.standard_deviation or 0.0, name).replace('%', ' percentage points')}.",
        ]
    elif found.worst_band and found.best_band:
        worst_band, best_band = (_band_in_words(band, name) for band in (found.worst_band, found.best_band))
        lines += [f"{TITLES[name]} is {worst_band} at the worst site, and {best_band} at the best."]
        lines += _own_place(record, found)
    if found.sites_not_counted:
        why = "no such score" if found.worst else f"fewer than {FEWEST_SUBJECTS} people to test on"
        names = series([quoted(site) for site in found.sites_not_counted])
        lines += [f"Sites with {why} are not counted, and may fare worse: {names}."]
    return [*lines, *filter(None, [found.remark])]


def _has_site_scores(record: Record) -> bool:
    return record.is_simulated or record.settings.security.share_site_metrics


def _in_bands(record: Record, spread: Spread) -> Fairness:
    is_error, is_survival = spread.metric in LOWER_IS_BETTER, record.schema.target.task == "survival"
    return Fairness(
        metric=spread.metric,
        worst_band=spread.highest if is_error else spread.lowest,
        best_band=spread.lowest if is_error else spread.highest,
        sites_not_counted=[name for name, own in record.sites.items() if own.counts.subjects["test"] < FEWEST_SUBJECTS],
        remark="A site with no pair of test patients to compare is not counted." if is_survival else None,
    )


def _why_none(record: Record) -> str:
    if not any(site.counts.test for site in record.sites.values()):
        return "The sites cannot be compared, as there are no test rows."
    if _has_site_scores(record):
        return "The sites cannot be compared, as none has a score of its own."
    return (
        "The sites cannot be compared: each keeps its own scores, and too few could be scored for a sum to show "
        "the worst and the best without exposing them."
    )


def _own_place(record: Record, found: Fairness) -> list[str]:
    name = found.metric or ""
    if record.site is None or record.site in found.sites_not_counted:
        return []
    if (value := (record.sites[record.site].scores or {}).get(name, NOT_SCORED).value) is None:
        return []
    places = {
        (True, True): "in that one band, like every site's",
        (True, False): "in the worst band, though other sites may be too",
        (False, True): "in the best band, though other sites may be too",
        (False, False): "between those bands",
    }
    place = places[_holds(found.worst_band, value, name), _holds(found.best_band, value, name)]
    return [f"This site's own figure, {score(value, name)}, is {place}."]


def _holds(band: Band | None, value: float, name: str) -> bool:
    low, high = band or (0.0, 0.0)
    # A band leaves out its upper end, unless that is a perfect score.
    return low <= value and (high is None or value < high or (high == 1 and name not in LOWER_IS_BETTER))


def _band_in_words(band: Band, name: str) -> str:
    low, high = band
    return f"{score(low, name)} or more" if high is None else f"from {score(low, name)} to {score(high, name)}"
