"""The parts that a study's settings come to. The coordinator and every site derive the same ones."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from hanse.data.cohort import make_cohort
from hanse.data.corruption import corrupted
from hanse.data.rows import Rows
from hanse.data.sample import Sample
from hanse.data.schema import Schema
from hanse.errors import InputError, listed, located
from hanse.federation.exact_fit import ExactFit
from hanse.federation.holdings import Holdings, Learner
from hanse.federation.method import Method
from hanse.learning.exact.families import width_for
from hanse.plan.schedules import check_site_names
from hanse.plan.soundness import check_settings, check_sites, idle_settings, obstacle_to_exact_fit, seeks_pooled_fit
from hanse.secure.schemes import SCHEMES
from hanse.study.study import Study

ORDINARY_WIDTH = 2000  # Coefficients. The Hessian grows with their square.
MOST_EXACT_WIDTH = 10_000
VALIDATION_FRACTIONS = {"validation": 0.05, "learned": 0.25}


class Plan:
    def __init__(self, study: Study, is_one_sites: bool = False) -> None:
        """Unless it `is_one_sites`, all the sites of a simulation may share its parts."""
        self.study, self._is_one_sites = study, is_one_sites
        self.settings = study.settings
        self.scheme = SCHEMES[self.settings.security.aggregation]
        self._method: tuple[Schema, Method] | None = None
        with self._located():
            check_settings(self.settings)

    @property
    def prefers_exact_fit(self) -> bool:
        return self.settings.training.algorithm in ("auto", "newton") and not obstacle_to_exact_fit(self.settings)

    def check_site_count(self, count: int) -> None:
        with self._located():
            check_sites(self.settings, count)

    def check_sites(self, names: Sequence[str]) -> None:
        self.check_site_count(len(names))
        with self._located():
            check_site_names(self.settings.simulation, names)

    def holdings(self, name: str, sample: Sample, test_sample: Sample | None = None) -> Holdings:
        settings = self.settings
        for_weights = VALIDATION_FRACTIONS.get(settings.federation.weighting)
        usual = for_weights or (0.1 if settings.training.patience else 0.0)
        fraction = usual if settings.data.validation_fraction is None else settings.data.validation_fraction
        with located(site=name):
            cohort, left_out = make_cohort(sample, test_sample, name, settings.seed, fraction, for_weights is not None)
            if not self._is_one_sites:
                cohort = corrupted(cohort, name, settings)
        return Holdings(name, self.settings, left_out, self._learner, cohort, notes=list(sample.table.notes))

    def method(self, schema: Schema) -> Method:
        if self._method is None or self._method[0] != schema:
            with self._located():
                self._method = schema, self._choose_method(schema)
        return self._method[1]

    def notes(self, schema: Schema) -> list[str]:
        """Where the study does not get what its author would expect."""
        algorithm, notes = self.method(schema).algorithm, []
        if self.prefers_exact_fit and algorithm != "newton":
            why = schema.exact_fit_hazard or f"it has more than {ORDINARY_WIDTH:,} coefficients"
            notes.append(f"The model is trained by gradients, not fitted exactly: {why}.")
        schedule = self.settings.federation.schedule
        on_schedule = "" if schedule == "sync" else f" on the schedule '{schedule}'"
        if idle := idle_settings(self.settings, algorithm):
            notes.append(f"With this model and the algorithm '{algorithm}'{on_schedule}, {listed(idle)} has no effect.")
        return notes

    def _learner(self, schema: Schema, training_rows: Rows) -> Learner:
        return self.method(schema).learner(training_rows)

    def _choose_method(self, schema: Schema) -> Method:
        model, width = self.settings.model, width_for(schema.target) * (schema.input_count + 1)
        must_be_exact = self.settings.training.algorithm == "newton" or model.site_intercepts
        if schema.exact_fit_hazard and (must_be_exact or (self.prefers_exact_fit and model.l2 == 0)):
            raise InputError(
                f"An exact fit is not safe here: {schema.exact_fit_hazard}. Set 'training.algorithm' to \"scaffold\", "
                "which discloses less."
            )
        if must_be_exact and width > MOST_EXACT_WIDTH:
            raise InputError(
                f"An exact fit takes at most {MOST_EXACT_WIDTH:,} coefficients, and this model has {width:,}. "
                "Use fewer features, or set 'training.algorithm' to \"scaffold\"."
            )
        if must_be_exact or (self.prefers_exact_fit and width <= ORDINARY_WIDTH and not schema.exact_fit_hazard):
            return ExactFit(schema, model.l2, model.site_intercepts)
        from hanse.plan.gradient import gradient_method  # Only now is torch needed, and it is slow to import.

        return gradient_method(self.study, schema, seeks_pooled_fit(self.settings), not self._is_one_sites)

    def _located(self) -> AbstractContextManager[None]:
        return located(file=str(self.study.path) if self.study.path else None)
