"""The site's table and its standing limits, against the study if that is known."""

from pathlib import Path

from hanse.data.identifiers import Content, content_of
from hanse.data.images.listing import class_labels, in_folder
from hanse.data.selection import is_named, is_offered, matches, matches_any
from hanse.data.tables import Reading, read_table
from hanse.errors import HanseError, InputError, listed, located
from hanse.federation.holdings import Holdings
from hanse.federation.survey.columns import Introduce
from hanse.federation.survey.target import CheckTargetValues
from hanse.network.joining.doctor.steps import Finding
from hanse.network.joining.join import plan_for, read_holdings
from hanse.network.joining.limits import LIMITS_FILE, Limits, read_limits
from hanse.network.protocol import Announcement
from hanse.report.formatting import counted
from hanse.study.source import Source

_NO_FILE = "Give the site's table with --data."


def check_data(source: Source | None, site: str, identity: Path | None, announcement: Announcement | None) -> Finding:
    try:
        limits_file = identity and identity / LIMITS_FILE
        limits = read_limits(limits_file) if limits_file and limits_file.exists() else Limits()
        if announcement is None:
            return _check_alone(source) if source else Finding("skipped", _NO_FILE)
        plan = plan_for(announcement, site)
        limits.check_study(plan, len(announcement.sites))
        if source is None:
            return Finding("skipped", _NO_FILE)
        holdings = read_holdings(plan, site, source)
        limits.check_columns(plan, holdings.cohort.train.table.names)
        Introduce().apply(holdings)
        CheckTargetValues().apply(holdings)
        _check_numbers(holdings)
    except HanseError as error:
        return Finding("FAILED", str(error))
    counts = holdings.counts
    rows = f"{counted(counts.train, 'row')} to train on and {counts.validation + counts.test:,} held out"
    left_out = "".join(f"; left out: {count:,} {why}" for count, why in holdings.left_out.with_reasons())
    return Finding("ok", f"The table suits the study '{plan.settings.name}': {rows}{left_out}.")


def _check_alone(source: Source) -> Finding:
    if source.file.is_dir():
        with located(file=str(source.file)):
            labels = class_labels(source.file, in_folder(source.file)[0])
        found = f"{counted(len(labels), 'image file')} in {counted(len(set(labels)), 'class folder')}"
        return Finding("ok", f"The folder has {found}. They are not decoded or checked against the study.")
    options = source.options
    try:
        table = read_table(
            source.file, Reading(sheet=options.sheet, decimal=options.decimal, encoding=options.encoding)
        )
    except InputError as error:
        if "No row looks like a header" not in error.cause:
            raise
        return Finding("skipped", "The file has no header, so it cannot be judged without the study's column names.")
    return Finding(
        "ok",
        f"The table reads: {counted(len(table), 'row')}, {counted(len(table.names), 'column')}. It is not checked "
        "against the study, which the coordinator shows only to a site's certificate.",
    )


def _check_numbers(holdings: Holdings) -> None:
    settings, data = holdings.settings, holdings.settings.data
    has_labels_as_target = data.event is None and (
        data.task == "classification" or data.classes is not None or data.positive is not None
    )
    names = [
        name
        for name in holdings.cohort.train.table.names
        if is_offered(name, settings)
        and not matches_any(name, data.categorical)
        and not (has_labels_as_target and matches(name, data.target))
    ]
    faulty = {
        column.name: column
        for column in (part.column(name) for name in names for part in holdings.cohort)
        if column.kind == "faulty numbers"
        and (is_named(column.name, data) or content_of(column) is not Content.IDENTIFIERS)
    }
    for name, column in faulty.items():
        try:
            column.numbers()
        except InputError as error:
            others = [other for other in faulty if other != name]
            raise InputError(f"{error}{f' Also faulty: {listed(others)}.' if others else ''}") from error
