"""Deciding which columns hold numbers, which hold labels, and which must not become features."""

import numpy as np

from hanse.arrays import Named
from hanse.data.identifiers import FEWEST_ROWS_TO_JUDGE, Content, are_distinct_whole_numbers, content_of, observed
from hanse.data.selection import is_named, matches_any
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Question
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.survey.findings import DATES, IDENTIFIERS, Findings
from hanse.secure.encoding import Field, Fields, Kind
from hanse.study.settings import Data


class Contents(Question, frozen=True):
    """How many sites take each column for each kind of content."""

    columns: list[str]

    def check(self, site: Holdings) -> None:
        site.check_columns(self.columns)

    def fields(self) -> Fields:
        count = len(self.columns)
        return {"votes": Field(Kind.COUNT, (count, len(Content))), "opinions": Field(Kind.COUNT, (count, 3))}

    def answer(self, site: Holdings) -> Named:
        votes, opinions = np.zeros((len(self.columns), len(Content)), np.int64), []
        for index, name in enumerate(self.columns):
            column = site.cohort.train.column(name)
            content = content_of(column)
            votes[index, content] = 1
            can_judge = content is Content.IDENTIFIERS or np.sum(~column.absent()) >= FEWEST_ROWS_TO_JUDGE
            is_distinct = can_judge and column.kind == "numbers" and are_distinct_whole_numbers(observed(column))
            opinions.append([can_judge, is_distinct, content is Content.IDENTIFIERS and column.kind == "text"])
        return {"votes": votes, "opinions": np.array(opinions, np.int64)}


def sort_by_content(
    sites: Sites, data: Data, columns: list[str], findings: Findings
) -> Program[tuple[list[str], list[str]]]:
    """The columns of numbers, and those of labels."""
    labelled = [name for name in columns if matches_any(name, data.categorical)]
    undeclared = [name for name in columns if not matches_any(name, data.categorical)]
    if not undeclared:
        return [], labelled
    totals = yield from sites.sum(Contents(undeclared))
    numeric, suspects = [], []
    for name, votes, opinions in zip(undeclared, totals["votes"], totals["opinions"], strict=True):
        judges, distinct, text_identifiers = opinions
        is_identifier = 2 * votes[Content.IDENTIFIERS] >= max(judges, 1)
        has_numbers = votes[Content.NUMBERS] or votes[Content.IDENTIFIERS] > text_identifiers
        if votes[Content.DATES]:
            findings.leave_out([name], DATES)
        elif is_identifier and not is_named(name, data):
            findings.leave_out([name], IDENTIFIERS)
        elif has_numbers:
            numeric.append(name)
            suspects += [name] if distinct == judges > 0 and not is_named(name, data) else []
        else:
            labelled.append(name)
    findings.remark_on(
        suspects, "No two rows at a site share a value of {}. If one is an identifier, list it in 'data.ignore'."
    )
    return numeric, labelled
