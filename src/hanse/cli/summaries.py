"""What the commands print."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hanse.data.schema import Schema
from hanse.errors import listed
from hanse.federation.holdings import Holdings
from hanse.models.metrics import Metric
from hanse.plan.disclosure import Disclosure, who_sees_what
from hanse.plan.plan import Plan
from hanse.report import comparison, corruption, fairness, suspects, wording
from hanse.report.compared import reaching, verdicts
from hanse.report.compared.record import Compared
from hanse.report.formatting import series
from hanse.report.record import Record
from hanse.report.result import MODEL_FOLDER, REPORT_FILE, RESULT_FILE
from hanse.simulation.simulate import Rehearsal

MOST_LINES, MOST_SUSPECTS = 20, 5


def check_summary(plan: Plan, rehearsal: Rehearsal | None) -> Iterator[str]:
    settings = plan.settings
    yield f"The study '{settings.name}' is valid." + ("" if rehearsal else " Its data were not read.")
    if rehearsal is None:
        site_count = len(settings.sites) or settings.simulation.sites
        if site_count:
            plan.check_site_count(site_count)
        yield from disclosure_lines(who_sees_what(plan, site_count))
    else:
        schema, counts = rehearsal.survey.schema, {site.name: site.counts for site in rehearsal.sites}
        yield _task_line(schema, plan.method(schema).algorithm, settings.model.name)
        yield from section("Sites", _few([f"{site.name}: {_rows(site)}" for site in rehearsal.sites]))
        shape = " x ".join(map(str, schema.tensor_shape or ()))
        yield from section(
            f"Inputs ({schema.input_count:,})", [f"Images of {shape}" if shape else listed(schema.input_names, 60)]
        )
        notes = [*rehearsal.survey.findings.notes(), *plan.notes(schema)]
        yield from _notes(notes, {site.name: site.notes for site in rehearsal.sites})
        yield from disclosure_lines(who_sees_what(plan, len(counts), schema, counts))
    yield f"\nFingerprint: {plan.study.fingerprint}"


def run_summary(record: Record, out: Path) -> Iterator[str]:
    train, test = wording.rows_trained_on(record), sum(site.counts.test for site in record.sites.values())
    yield _task_line(record.schema, record.algorithm, record.settings.model.name)
    yield f"{len(record.sites):,} sites, {train:,} training rows, {test:,} test rows."
    shown = {name: metric for name, metric in record.scores.items() if name != "loss"}
    yield from section("On all sites' test rows", [f"{name}: {_figure(metric)}" for name, metric in shown.items()])
    if record.site is not None and (own := record.sites[record.site].scores):
        yield from section(
            "On this site's test rows", [f"{name}: {_figure(own[name])}" for name in shown if name in own]
        )
    headline = next((name for name, metric in shown.items() if metric.value is not None), None)
    if record.baselines is not None and headline in record.baselines.pooled:
        alone = [scores[headline].value for scores in record.baselines.local.values()]
        known = [value for value in alone if value is not None]
        averages = comparison.averages(record.baselines).items()
        lines = [f"{label.lower()}: {_figure(scores[headline])}" for label, scores in averages if headline in scores]
        lines += [f"all rows pooled: {_figure(record.baselines.pooled[headline])}"]
        lines += [f"single sites alone: from {min(known):.4g} to {max(known):.4g}"] if known else []
        yield from section(f"For comparison, {headline} with", lines)
    yield from section("Fairness", [" ".join(fairness.sentences(record))])
    if record.costs is not None and record.costs.total.parallel_seconds is not None:
        yield from section("Cost" + ", in virtual time" * record.is_simulated, [wording.cost(record.costs.total)])
    yield from _notes(record.notes, {name: site.notes for name, site in record.sites.items()})
    yield from section("Corrupted on purpose", _few(corruption.sentences(record)))
    yield from _suspects(record)  # Last, so that it is still on the screen.
    yield f"\nReport: {out / REPORT_FILE}\nResult: {out / RESULT_FILE}\nModel:  {out / MODEL_FOLDER}"


def comparison_summary(compared: Compared, out: Path) -> Iterator[str]:
    settings, name = compared.settings, verdicts.headline(compared)
    yield f"Settings: {len(settings):,}. Seeds: {len(compared.seeds):,}."
    means = [f"{one.label}: {_figure(one.scores[name])}" for one in settings if name and name in one.scores]
    yield from section(f"Mean {name} over seeds", _few(means))
    yield from _cost_to_target(compared)
    failed = [f"{one.label}, {series(seeds)}: {why}" for one in settings for why, seeds in one.failures.items()]
    yield from section("Runs that failed", _few(failed))
    yield from section("Findings", [*verdicts.verdicts(compared), *verdicts.cautions(compared)])
    yield f"\nReport: {out / REPORT_FILE}\nResult: {out / RESULT_FILE}"


def disclosure_lines(disclosure: Disclosure) -> Iterator[str]:
    yield "\nWho sees what"
    yield from section("Stays at each site", disclosure.stays)
    yield from section("Added up over sites", disclosure.sums)
    for party, seen in disclosure.parties.items():
        yield from section(f"{party} sees", seen)
    yield from section("Limits", disclosure.cautions)


def section(title: str, items: Iterable[str]) -> Iterator[str]:
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    wrapper = textwrap.TextWrapper(width, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
    lines = [wrapper.fill(item) for item in items]
    yield from [f"\n{title}:", *lines] if lines else []


def _suspects(record: Record) -> Iterator[str]:
    verdict, found = suspects.verdict(record), suspects.suspects(record)
    if not found:
        return section("Suspect sites", filter(None, [verdict]))
    cases = [f"Site {suspect.name}: {suspect.sentence}" for suspect in found[:MOST_SUSPECTS]]
    rest = [f"{RESULT_FILE} has the evidence on all {len(found):,}."] * (len(found) > len(cases))
    return section("WARNING, suspect sites", [verdict, *cases, *rest, suspects.NO_PROOF])


def _cost_to_target(compared: Compared) -> Iterator[str]:
    if compared.goal is None:
        return
    table = reaching.rows(compared)
    keys, shown = reaching.known_columns(table), table[:MOST_LINES]
    # Two lines of headings, and each label on a line of its own, keep the table within a terminal's width.
    titles = [reaching.COLUMNS[key].title.rpartition(" ") for key in keys]
    headings = [[title[0] for title in titles], [title[2] for title in titles]]
    widths = [max(map(len, column)) for column in zip(*headings, *(row.cells(keys) for row in shown), strict=True)]

    def aligned(cells: list[str]) -> str:
        return "".join(cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True)).rstrip()

    yield f"\nMean cost to reach the target. {reaching.heading(compared.goal)}:"
    yield from filter(None, map(aligned, headings))
    for row in shown:
        yield f"  {row.label}:" + (f"\n{aligned(row.cells(keys))}" if row.figures else f" {row.shortfall}")
    yield from [f"  and {len(table) - len(shown):,} more"] * (len(table) > len(shown))
    yield from (f"  {remark}" for remark in reaching.remarks(compared.goal, table))


def _task_line(schema: Schema, algorithm: str, model: str) -> str:
    target = schema.target
    classes = f" into {listed(target.classes)}" if target.classes else ""
    task = "Poisson regression" if target.task == "count" else target.task.capitalize()
    return f"{task} of '{target.column}'{classes}, with the model '{model}' and the algorithm '{algorithm}'."


def _notes(general: list[str], by_site: Mapping[str, list[str]]) -> Iterator[str]:
    own = [f"Site {name}: {note}" for name, notes in by_site.items() for note in notes]
    return section("Notes", [*general, *_few(own)])


def _rows(site: Holdings) -> str:
    counts = site.counts
    used = [(counts.train, "training rows"), (counts.validation, "validation"), (counts.test, "test")]
    return ", ".join(f"{rows:,} {what}" for rows, what in (*used, *site.left_out.with_reasons()) if rows)


def _figure(metric: Metric) -> str:
    if metric.value is None:
        return f"undefined. {metric.remark}"
    interval = "" if metric.low is None else f" (95% interval {metric.low:.4g} to {metric.high:.4g})"
    return f"{metric.value:.4g}{interval}"


def _few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST_LINES + 5 else [*lines[:MOST_LINES], f"and {len(lines) - MOST_LINES:,} more"]
