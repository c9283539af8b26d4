"""How many rows each site uses, and how many all sites together leave out."""

import numpy as np
from msgspec.structs import astuple

from hanse.arrays import Named
from hanse.data.cohort import LeftOut, RowCounts
from hanse.data.schema import FEWEST_SUBJECTS
from hanse.errors import InputError
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice, Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.findings import Findings
from hanse.secure.encoding import Field, Fields, Kind


class CountRows(Notice[RowCounts], frozen=True):
    def apply(self, site: Holdings) -> RowCounts:
        site.rows_are_fixed = True
        return site.counts


class CountLeftOut(Question, frozen=True):
    """A sum, since one row left out for its rare class would otherwise show where that patient is."""

    def fields(self) -> Fields:
        return {"rows": Field(Kind.COUNT, (len(LeftOut.__struct_fields__),))}

    def answer(self, site: Holdings) -> Named:
        return {"rows": np.array(astuple(site.left_out))}


def learn_counts(sites: Sites, findings: Findings) -> Program[None]:
    """Once no more rows will be left out."""
    sites.counts = yield from sites.tell(CountRows())
    if len(sites.rows("train")) < sites.fewest_sites:
        idle = next(name for name in sites.names if name not in sites.rows("train"))
        raise InputError(f"It has no training rows, and a sum needs {sites.fewest_sites} sites that do.", site=idle)
    if sites.subjects("train") < FEWEST_SUBJECTS:
        raise InputError(f"The training rows come from fewer than {FEWEST_SUBJECTS} people in all.")
    findings.rows_left_out = LeftOut(*(yield from sites.sum(CountLeftOut()))["rows"].tolist())
