"""report.html: one file that needs no network and no script."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hanse.report import charts, corruption, formatting, glossary, sections, suspects, units, wording
from hanse.report.holdings import holdings
from hanse.report.policy import policy
from hanse.report.record import Record
from hanse.report.spending import spending
from hanse.report.weights import weights
from hanse.version import VERSION


class Section(NamedTuple):
    key: str  # Its anchor, and its template in templates/sections.
    title: str
    context: Callable[[Record], sections.Context | None]  # None leaves the section out.


SECTIONS = (
    Section("overview", "Results", sections.overview),
    Section("weights", "Weights and suspect sites", weights),
    Section("baselines", "Did federating help?", sections.baselines),
    Section("learning", "Learning curves", sections.learning),
    Section("costs", "Time, energy and traffic", spending),
    Section("fairness", "Which site fares worst?", sections.worst_sites),
    Section("sites", "The sites", sections.sites),
    Section("holdings", "Who holds what", holdings),
    Section("coefficients", "Coefficients", sections.coefficients),
    Section("left-out", "Left out or merged", sections.left_out),
    Section("disclosure", "Who sees what", sections.record_only),
    Section("method", "Method and provenance", sections.record_only),
)


def render(record: Record) -> str:
    templates, parts = environment(), []
    for section in SECTIONS:
        if (context := section.context(record)) is not None:
            template = templates.get_template(f"sections/{section.key}.html")
            parts.append((section, Markup(template.render(context, record=record))))
    return templates.get_template("page.html").render(record=record, parts=parts)


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("hanse.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        charts=charts,
        corruption=corruption,
        glossary=glossary,
        policy=policy,
        suspects=suspects,
        wording=wording,
        version=VERSION,
    )
    templates.filters.update(
        counted=formatting.counted,
        duration=units.duration,
        effect=formatting.effect,
        energy=units.energy,
        interval=formatting.interval,
        metric_title=glossary.TITLES.__getitem__,
        number=formatting.number,
        percent=formatting.percent,
        quoted=formatting.quoted,
        score=formatting.score,
        series=formatting.series,
        size=units.size,
        whole="{:,}".format,
    )
    return templates
