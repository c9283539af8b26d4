"""The statistics round: agreeing on the target and the features, from sums over training rows.

The order is what keeps it safe. Rows are left out before any statistic is summed, so no two sums differ by a
few rows. And counts come before values, so a value is summed only where enough people share in it.
"""

from dataclasses import dataclass

from hanse.data.description import describe
from hanse.data.rows import encode_rows
from hanse.data.schema import Schema
from hanse.errors import InputError
from hanse.federation.holdings import Holdings, Prepared
from hanse.federation.messages import Notice, Program
from hanse.federation.sites import Sites
from hanse.federation.survey.columns import Introduce, candidate_columns, tensor_form
from hanse.federation.survey.features import agree_on_features
from hanse.federation.survey.findings import Findings
from hanse.federation.survey.target import agree_on_target
from hanse.study.settings import Settings


@dataclass(frozen=True)
class Survey:
    schema: Schema
    findings: Findings


class AdoptSchema(Notice[None], frozen=True):
    schema: Schema

    def apply(self, site: Holdings) -> None:
        rows = site.cohort.map(lambda sample: encode_rows(sample, self.schema))
        learner = site.learner_for(self.schema, rows.train)
        site.stage = Prepared(self.schema, rows, learner, describe(site.cohort.train, self.schema))


def survey(sites: Sites, settings: Settings) -> Program[Survey]:
    findings = Findings()
    introductions = yield from sites.tell(Introduce())
    sites.counts = {name: introduction.counts for name, introduction in introductions.items()}
    _check_enough_rows(sites)
    form = tensor_form(introductions)
    columns = [] if form else candidate_columns(introductions, settings, findings)

    target = yield from agree_on_target(sites, settings, form is not None, findings)
    _check_enough_rows(sites)
    rows = sum(sites.rows("train").values())
    if form:
        schema = Schema(target, [], rows, *form)
    else:
        schema = Schema(target, (yield from agree_on_features(sites, settings.data, columns, findings)), rows)
    yield from sites.tell(AdoptSchema(schema))
    return Survey(schema, findings)


def _check_enough_rows(sites: Sites) -> None:
    if len(sites.rows("train")) < sites.fewest_sites:
        idle = next(name for name in sites.names if name not in sites.rows("train"))
        raise InputError(f"It has no training rows, and a sum needs {sites.fewest_sites} sites that do.", site=idle)
    if sum(counts.subjects["train"] for counts in sites.counts.values()) < sites.fewest_subjects:
        raise InputError(f"The training rows come from fewer than {sites.fewest_subjects} people in all.")
