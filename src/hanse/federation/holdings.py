"""What a site computes its answers from. None of it leaves the site."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeVar

from msgspec import Struct

from hanse.arrays import Floats, Named
from hanse.data.cohort import LeftOut, RowCounts, Split, count_rows
from hanse.data.description import Description
from hanse.data.identifiers import surely_identifies
from hanse.data.rows import Rows, join_rows
from hanse.data.sample import Sample
from hanse.data.schema import Schema
from hanse.data.selection import is_named, is_offered
from hanse.errors import InputError, ProtocolError
from hanse.federation.post import InOneProcess, Post
from hanse.learning.gradient.job import Work
from hanse.study.settings import Settings

UNSENT = "unsent "

T = TypeVar("T")


class Learner(Protocol):
    """A method's side at one site. The driver supplies it, so the protocol itself touches no device."""

    @property
    def model_bytes(self) -> int: ...

    def outputs(self, weights: Named, rows: Rows) -> Floats: ...

    def own_weights(self, weights: Named) -> Named:
        """Those that this site uses in place of the shared ones."""


@dataclass
class Prepared:
    """A site's rows once the federation has agreed on how to code them."""

    schema: Schema
    rows: Split[Rows]
    learner: Learner
    description: Description

    @cached_property
    def with_validation_rows(self) -> Rows:
        return join_rows([self.rows.train, self.rows.validation])

    def training_rows(self, with_validation: bool) -> Rows:
        return self.with_validation_rows if with_validation else self.rows.train


class Finished(Struct, frozen=True):
    """Training that is done, for a sum that is yet to come."""

    job: int
    values: Named
    work: Work
    mean_gradient: Named = {}


@dataclass
class Holdings:
    name: str
    settings: Settings
    left_out: LeftOut
    learner_for: Callable[[Schema, Rows], Learner]
    stage: Split[Sample] | Prepared
    # What the site carries out of a sum, by the sum's round. The last that the coordinator counted is what holds.
    carried: dict[int, Named] = field(default_factory=dict)
    finished: Finished | None = None
    roster: Sequence[str] = ()
    post: Post = field(default_factory=InOneProcess)
    work: Work | None = None  # That the latest answer took.
    is_called_off: bool = False  # Training that is under way must stop.
    rows_are_fixed: bool = False  # Once they are counted or summed, none may be left out.
    notes: list[str] = field(default_factory=list)  # For the site's own eyes: they may quote its data.

    @property
    def counts(self) -> RowCounts:
        return count_rows(self.stage.rows if isinstance(self.stage, Prepared) else self.stage)

    @property
    def model_bytes(self) -> int:
        return self.stage.learner.model_bytes if isinstance(self.stage, Prepared) else 0

    @property
    def cohort(self) -> Split[Sample]:
        if isinstance(self.stage, Prepared):
            raise ProtocolError("Statistics were asked for after the features were agreed.")
        return self.stage

    @property
    def prepared(self) -> Prepared:
        if not isinstance(self.stage, Prepared):
            raise ProtocolError("Training was asked for before the features were agreed.")
        return self.stage

    def check_columns(self, names: Iterable[str]) -> None:
        """Refuse a request about a column that the study does not offer as a feature or as the target."""
        for name in names:
            if not is_offered(name, self.settings):
                raise ProtocolError(f"The approved study does not use the column '{name}'.")

    def check_values(self, names: Iterable[str]) -> None:
        """As `check_columns`, for a request that would sum a column's values."""
        for name in names:
            self.check_columns([name])
            if not is_named(name, self.settings.data) and surely_identifies(self.cohort.train.column(name)):
                raise InputError(
                    f"Column '{name}' holds identifiers or dates here. List it in 'data.ignore' or, if it is safe to "
                    "use, name it in 'data.features'."
                )

    def outcome_of(self, job: int | None) -> Finished:
        if self.finished is None or self.finished.job != job:
            raise InputError("The site has lost the outcome of its training.")
        return self.finished

    def carried_from(self, counted: int | None) -> Named:
        if counted is not None and counted not in self.carried:
            raise InputError("The site has lost the state that it kept from its last update.")
        return {} if counted is None else self.carried[counted]

    def carry(self, counted: int | None, number: int, state: Named) -> None:
        self.carried = {counted or 0: self.carried_from(counted), number: state}

    def carry_unsent(self, number: int, unsent: Named) -> None:
        state = self.carried[number] | {UNSENT + name: values for name, values in unsent.items()}
        self.carried = self.carried | {number: state}

    def learner(self, kind: type[T]) -> T:
        learner = self.prepared.learner
        if not isinstance(learner, kind):
            raise ProtocolError("The request belongs to another algorithm than the study's.")
        return learner
