"""The statistics round: agreeing on the target and the features, from sums over training rows.

The order is what keeps it safe. Rows are left out before any statistic is summed, so no two sums differ by a
few rows. And counts come before values, so a value is summed only where enough people share in it.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from hanse.data.description import describe
from hanse.data.rows import encode_rows
from hanse.data.schema import FEWEST_SUBJECTS, Schema
from hanse.errors import ProtocolError
from hanse.federation.holdings import Holdings, Prepared
from hanse.federation.messages import Notice
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.columns import Introduce, candidate_columns, columns_beside_images, image_size, tensor_form
from hanse.federation.survey.comparison import Pooled, compare, pooled_figures
from hanse.federation.survey.features import agree_on_features
from hanse.federation.survey.findings import BESIDE_IMAGES, Findings
from hanse.federation.survey.target import agree_on_target
from hanse.study.settings import Settings


@dataclass(frozen=True)
class Survey:
    schema: Schema
    findings: Findings


class AdoptSchema(Notice[None], frozen=True):
    is_standing = True
    schema: Schema
    pooled: Pooled

    def apply(self, site: Holdings) -> None:
        site.check_values(self.schema.columns)
        if self.schema.target.column != site.settings.data.target:
            raise ProtocolError("The target is not the approved study's.")
        rows = site.cohort.map(lambda sample: encode_rows(sample, self.schema))
        learner = site.learner_for(self.schema, rows.train)
        site.notes += compare(site.cohort.train, self.schema, self.pooled, site.settings.simulation)
        site.stage = Prepared(self.schema, rows, learner, describe(site.cohort.train, self.schema))


def survey(sites: Sites, settings: Settings) -> Program[Survey]:
    findings = Findings()
    introductions = yield from sites.tell(Introduce())
    size, form = image_size(introductions), tensor_form(introductions)
    if size:
        findings.leave_out(columns_beside_images(introductions, settings), BESIDE_IMAGES)
    columns = [] if form else candidate_columns(introductions, settings, findings)
    target = yield from agree_on_target(sites, settings, form is not None, findings)
    rows = sum(sites.rows("train").values())
    if form:
        schema = Schema(target, [], rows, tensor_shape=form[0], tensor_dtype=form[1], image_size=size)
    else:
        schema = Schema(target, (yield from agree_on_features(sites, settings, columns, findings)), rows)
        schema = replace(schema, exact_fit_hazard=findings.exact_fit_hazard or _too_wide(schema, sites))
    yield from sites.tell(AdoptSchema(schema, pooled_figures(schema, findings, sites.rows("train").values())))
    return Survey(schema, findings)


def _too_wide(schema: Schema, sites: Sites) -> str | None:
    """One Hessian shows the span of the rows. Two with different weights show the rows, if these are few."""
    inputs, people = schema.input_count, sites.subjects("train")
    needed = inputs + FEWEST_SUBJECTS if schema.target.task == "regression" else 2 * inputs
    if people >= needed:
        return None
    return f"with {inputs:,} inputs its sums would give away rows unless {needed:,} people train it, and {people:,} do"
