"""Settings against each other, in sentences that claim no more than the seeds show."""

import statistics

from hanse.models.metrics import Metric
from hanse.report import glossary
from hanse.report.compared.intervals import over_seeds
from hanse.report.compared.record import Compared, Setting
from hanse.report.formatting import SHARES, counted, number, quoted, score, series

MOST_SENTENCES = 6
_OF_THE_CLOCK = (
    "batch_seconds",
    "megabits_per_second",
    "latency_seconds",
    "watts",
    "idle_watts",
    "outages",
    "slowdowns",
)


def headline(compared: Compared) -> str | None:
    return glossary.headline(*(setting.scores for setting in compared.settings))


def ranked(compared: Compared) -> list[Setting]:
    """The settings that every seed scored, the best first."""
    name = headline(compared)
    if name is None or _targets_differ(compared):
        return []
    return sorted(
        (setting for setting in compared.settings if setting.is_whole(name)),
        key=lambda setting: statistics.fmean(run.metrics[name] for run in setting.runs),
        reverse=name not in glossary.LOWER_IS_BETTER,
    )


def lead(best: Setting, other: Setting, name: str) -> Metric:
    """Seed by seed, which takes out the luck that the two share, such as an easy split."""
    sign = -1 if name in glossary.LOWER_IS_BETTER else 1
    pairs = zip(best.runs, other.runs, strict=True)
    return over_seeds([sign * (ours.metrics[name] - theirs.metrics[name]) for ours, theirs in pairs])


def verdicts(compared: Compared) -> list[str]:
    name, order = headline(compared), ranked(compared)
    if name is None:
        return ["No run has a score to compare."]
    if _targets_differ(compared):
        return ["The settings predict different things, so they are not ranked."]
    sentences = []
    if order:
        best, *others = order
        figure = f"{glossary.TITLES[name]}: {score(best.scores[name].value or 0.0, name)}"
        if others:
            sentences.append(f"No setting had a better mean than {quoted(best.label)} ({figure}).")
        else:
            sentences.append(f"Only {quoted(best.label)} was scored with every seed ({figure}).")
        sentences += [_against(best, other, name) for other in others[:MOST_SENTENCES]]
        if rest := others[MOST_SENTENCES:]:
            clear = sum(_is_clear(lead(best, other, name)) for other in rest)
            sentences.append(f"Of the other {counted(len(rest), 'setting')}, it was clearly ahead of {clear:,}.")
    if unranked := [quoted(setting.label) for setting in compared.settings if not setting.is_whole(name)]:
        sentences.append(f"Not ranked, because a run failed or has no score: {series(unranked)}.")
    return sentences


def cautions(compared: Compared) -> list[str]:
    lines = ["Intervals show how results move with the seed on these data, not how they would on new patients."]
    if len(compared.seeds) == 1:
        lines = ["With one seed there are no intervals, and any difference may be chance."]
    if len(ranked(compared)) > 2:
        lines.append(
            "The leader was picked on the test rows, and the intervals are not widened for the number of "
            "comparisons, so its lead is likely to be overstated."
        )
    if on_rows := [key for key in compared.varied if _may_change_rows(key)]:
        lines.append(f"Changing {series(on_rows)} may also change which rows are tested.")
    return lines


def _may_change_rows(key: str) -> bool:
    table, _, name = key.partition(".")
    return table in ("data", "sites") or (table == "simulation" and name not in _OF_THE_CLOCK)


def _against(best: Setting, other: Setting, name: str) -> str:
    gap, label = lead(best, other, name), quoted(other.label)
    if abs(gap.value or 0.0) < 1e-12 and gap.low is None:
        return f"{label} scored the same."
    by = _amount(gap.value or 0.0, name) + " percentage points" * (name in SHARES)
    if gap.low is None or gap.high is None:
        why = "with one seed" if len(best.runs) == 1 else "with every seed alike"
        return f"It was ahead of {label} by {by}, {why}, which gives no interval."
    by += f" (95% interval {_amount(gap.low, name)} to {_amount(gap.high, name)}, paired by seed)"
    if _is_clear(gap):
        return f"It was clearly ahead of {label}, by {by}."
    return f"Its lead over {label} is {by}, so these seeds do not establish a difference."


def _amount(difference: float, name: str) -> str:
    return number(difference * (100 if name in SHARES else 1))


def _is_clear(gap: Metric) -> bool:
    return gap.low is not None and gap.low > 0


def _targets_differ(compared: Compared) -> bool:
    return len({run.target for setting in compared.settings for run in setting.finished}) > 1
