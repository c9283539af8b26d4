"""Synchronous and semi-synchronous rounds: sites train from one model, and their changes are averaged."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.errors import HanseError
from hanse.federation.attendance import why_missing
from hanse.federation.gradient import singly
from hanse.federation.gradient.progress import Progress, Scored
from hanse.federation.gradient.rows import training_rows, trains_on_validation_rows
from hanse.federation.gradient.showing import Shown, TrainAndShow
from hanse.federation.gradient.train import CONTROL, EMPHASIS, SHRUNK, Train
from hanse.federation.gradient.updates import CHANGE, bits_for
from hanse.federation.gradient.validation import NO_SCORE, Validation
from hanse.federation.method import shares_of
from hanse.federation.requests import Program
from hanse.federation.sites import Gathered, Sites
from hanse.federation.sizes import needs_single_updates, quorum, smallest_sum
from hanse.learning.gradient.job import Work
from hanse.learning.gradient.pacing import steps_in_equal_time
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerOptimizer
from hanse.learning.weighting.floors import FEWEST_EFFECTIVE_SITES, spread_out
from hanse.secure.encoding import NotFiniteError
from hanse.seeds import drawn
from hanse.study.settings import Settings


@dataclass(frozen=True)
class Together:
    settings: Settings
    recipe: Recipe
    server: ServerOptimizer
    trainable: Collection[str]
    coarse: list[str]
    validation: Validation | None

    def begin(self, sites: Sites, progress: Progress) -> Program[Progress]:
        yield from ()
        return progress

    def round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        rows = training_rows(sites, self.settings)
        sizes = dict.fromkeys(rows, 1) if self.settings.federation.weighting == "uniform" else rows
        invited = self._sampled(list(rows), progress)
        # The floor on effective sites must hold among those that are invited.
        weights = progress.trust.weights(sizes) | progress.trust.weights({name: sizes[name] for name in invited})
        question = self._question(progress, weights, {name: rows[name] for name in invited})
        if needs_single_updates(self.settings):
            progress = yield from self._from_single_changes(sites, progress, question)
        elif self.validation is not None:
            progress = yield from self._by_validation(sites, progress, question, self.validation)
        else:
            progress = self._from_sum(progress, question, (yield from self._gather(sites, question)), weights)
        yield from sites.commit(progress)
        return progress

    def _gather(self, sites: Sites, question: Train) -> Program[Gathered]:
        return sites.gather(question, question.shares, quorum(self.settings, len(question.shares)))

    def _by_validation(
        self, sites: Sites, progress: Progress, question: Train, validation: Validation
    ) -> Program[Progress]:
        """Two sums: the counts that score the sites' models, and then those models by their scores."""
        turn = 2 * question.round
        if (scored := progress.scored) is None:
            notice = TrainAndShow(question, turn - 1, validation.evaluators(sites, turn - 1))
            shown, missing = yield from self._shown(sites, notice, lambda _: None)
            scores = yield from validation.scores(sites, turn - 1, shown, question.weights)
            scored = Scored(scores, missing, {name: own.work for name, own in shown.items()})
            yield from sites.commit(replace(progress, scored=scored, is_mid_round=True))
        scores = {name: score for name, score in scored.scores.items() if score > 0}
        if len(scores) < (fewest := smallest_sum(self.settings, len(sites.rows("train")))):
            raise NotFiniteError(f"Fewer than {fewest} sites' models have a score above zero.")
        scores = spread_out(scores, min(FEWEST_EFFECTIVE_SITES, len(scores)))
        question = self._weighted(replace(question, turn=turn), scores, list(scores))
        totals, members, missing, _ = yield from self._gather(sites, question)
        missing = scored.missing | {name: NO_SCORE for name in scored.scores if name not in scores} | missing
        return self._from_sum(progress, question, Gathered(totals, members, missing, scored.work), scores)

    def _from_single_changes(self, sites: Sites, progress: Progress, question: Train) -> Program[Progress]:
        notice = TrainAndShow(question, question.round, None)
        shown, missing = yield from self._shown(sites, notice, partial(singly.fault_in, weights=question.weights))
        changes = {name: own.change for name, own in shown.items()}
        change, shares, shrunk = singly.combine(self.settings.federation, changes, question.shares, self.trainable)
        return self._after(progress, change, shares, missing, {name: own.work for name, own in shown.items()}, shrunk)

    def _shown(
        self, sites: Sites, notice: TrainAndShow, fault_in: Callable[[Shown], HanseError | None]
    ) -> Program[tuple[dict[str, Shown], dict[str, str]]]:
        invited = list(notice.train.shares)
        fewest = max(quorum(self.settings, len(invited)), singly.fewest_changes(self.settings.federation, len(invited)))
        shown, faults = yield from sites.ask(notice, invited, fewest, fault_in)
        return shown, why_missing((name for name in invited if name not in shown), faults)

    def _from_sum(
        self, progress: Progress, question: Train, gathered: Gathered, sizes: Mapping[str, float]
    ) -> Progress:
        (totals, members, missing, work), shares = gathered, question.shares
        if progress.control is not None:
            # c is the weighted mean of c_i over all sites, also those that sat this round out.
            before = shares_of(sizes) | progress.control_weights
            after = before | {name: shares[name] * question.whole for name in members}
            old, new = math.fsum(before.values()), math.fsum(after.values())
            control = {
                name: np.asarray((old * c + totals[CONTROL + name]) / new, c.dtype)
                for name, c in progress.control.items()
            }
            progress = replace(progress, control=control, control_weights=after)
        if progress.control is not None or self.coarse:
            progress = replace(
                progress, last_counted=progress.last_counted | dict.fromkeys(members, question.training_round())
            )
        change = self._mean_change(
            totals, 1.0 if len(members) == len(shares) else sum(shares[name] for name in members)
        )
        mixed = shares_of({name: sizes[name] for name in members})
        return self._after(progress, change, mixed, missing, work, int(totals.get(SHRUNK, 0)))

    def _after(
        self,
        progress: Progress,
        change: Named,
        shares: dict[str, float],
        missing: dict[str, str],
        work: dict[str, Work],
        shrunk: int,
    ) -> Progress:
        return progress.after_round(
            missing,
            server=self.server.step(progress.server, change, self.trainable, progress.round + 1),
            shares=shares,
            batch_seconds=progress.batch_seconds | {name: own.batch_seconds for name, own in work.items()},
            shrunk=progress.shrunk + shrunk,
        )

    def _question(self, progress: Progress, sizes: Mapping[str, float], rows: dict[str, int]) -> Train:
        federation, recipe, number = self.settings.federation, self.recipe, progress.round + 1
        if federation.schedule == "semi-sync":
            misses = {name: progress.missed[name][0] for name in progress.missing}
            steps = steps_in_equal_time(recipe, rows, progress.batch_seconds, federation.lambda_, misses)
        else:
            steps = {name: recipe.steps(count) for name, count in rows.items()}
        question = Train(
            number,
            progress.server.weights,
            {},
            steps,
            progress.control,
            {name: progress.last_counted[name] for name in rows if name in progress.last_counted},
            fairness=federation.fairness,
            norm_bound=federation.norm_bound,
            has_validation_rows=trains_on_validation_rows(self.settings, number),
        )
        return self._weighted(question, sizes, list(rows))

    def _weighted(self, question: Train, sizes: Mapping[str, float], invited: list[str]) -> Train:
        shares, steps, common_reach = shares_of({name: sizes[name] for name in invited}), question.steps, None
        if self.settings.federation.step_correction:
            rate = self.recipe.learning_rate.in_round(question.round)
            # The harmonic mean keeps the step an average of the changes. FedNova's usual mean overshoots and diverges.
            common_reach = 1 / sum(share / self.recipe.reach(steps[name], rate) for name, share in shares.items())
        influences = (share * (common_reach or steps[name]) for name, share in shares.items())
        return replace(
            question,
            shares=shares,
            whole=sum(sizes[name] for name in invited) / sum(sizes.values()),
            common_reach=common_reach,
            bits=bits_for(self.coarse, self.settings, influences),
        )

    def _mean_change(self, totals: Named, present: float) -> Named:
        for_buffers, for_weights = totals[EMPHASIS].tolist() if EMPHASIS in totals else (present, present)
        change = {name.removeprefix(CHANGE): total for name, total in totals.items() if name.startswith(CHANGE)}
        if for_weights == for_buffers == 1:
            return change
        return {name: own / (for_weights if name in self.trainable else for_buffers) for name, own in change.items()}

    def _sampled(self, names: list[str], progress: Progress) -> list[str]:
        wanted = self.settings.federation.sites_per_round
        if wanted is None or wanted >= len(names):
            return names
        names = progress.trust.most_trusted(names, wanted) if progress.trust.logs else names
        return drawn(names, wanted, self.settings.seed, "sites", progress.round + 1)
