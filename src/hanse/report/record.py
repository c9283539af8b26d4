"""Everything that a finished run has to tell. result.json and report.html are both made from it."""

from msgspec import Struct

from hanse.data.cohort import LeftOut, RowCounts
from hanse.data.description import Description
from hanse.data.schema import Schema
from hanse.federation.costs import Cost, Costs
from hanse.federation.spread import Spread
from hanse.learning.coefficients import Coefficient
from hanse.learning.weighting.evidence import Evidence
from hanse.models.metrics import Scores
from hanse.plan.disclosure import Disclosure
from hanse.study.settings import Settings


class SiteRecord(Struct, frozen=True, kw_only=True):
    """Across real institutions, all but the counts and the weight stay at the site."""

    counts: RowCounts
    left_out: LeftOut | None = None
    weight: float  # The site's share of the last mix.
    scores: Scores | None = None  # The federation's model on this site's test rows.
    description: Description | None = None
    intercepts: list[float] | None = None  # In the data's units. One for each class but the first.
    notes: list[str] = []
    log_head: str | None = None  # The last entry of its log that the coordinator heard of.


class Round(Struct, frozen=True):
    number: int
    seconds: float  # Since the study began. Virtual, if the simulation has a clock.
    scores: Scores  # Empty if the model was not scored after this round.
    missing: dict[str, str] = {}  # Why, by site.
    cost: Cost | None = None  # Of all sites, up to here.
    weights: dict[str, float] = {}  # The sites' shares of the mix, if they depend on how the sites do.


class Baselines(Struct, frozen=True):
    """The same model trained without a federation, and scored on all sites' test rows."""

    pooled: Scores
    local: dict[str, Scores]
    by_size: Scores | None = None  # Plain averaging over the same sites, if the study does otherwise.
    clean_sites: Scores | None = None  # That without the sites that the simulation corrupts.


class Record(Struct, frozen=True, kw_only=True):
    settings: Settings
    fingerprint: str
    is_simulated: bool
    site: str | None = None  # Whose own record this is, if a real site's.
    algorithm: str
    l2: float
    schema: Schema
    scores: Scores
    baselines: Baselines | None
    sites: dict[str, SiteRecord]
    rounds: list[Round]
    coefficients: dict[str, Coefficient] | None
    left_out: dict[str, str]  # Why, by column.
    imputed: list[str]  # Columns with missing values that were filled in.
    notes: list[str]
    disclosure: Disclosure
    suspects: dict[str, Evidence] = {}
    is_examined: bool = False  # For suspects.
    costs: Costs | None = None
    spread: Spread | None = None  # Only where the sites keep their own metrics.
    failure: str | None = None  # Why training stopped short.
