"""Synchronous and semi-synchronous rounds: sites train from one model, and their changes are averaged."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hanse.arrays import Named
from hanse.federation.gradient.progress import Progress
from hanse.federation.gradient.train import CONTROL, EMPHASIS, Train
from hanse.federation.gradient.updates import CHANGE, bits_for
from hanse.federation.method import shares_of
from hanse.federation.requests import Program
from hanse.federation.sites import Sites
from hanse.federation.sizes import quorum
from hanse.learning.gradient.pacing import steps_in_equal_time
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerOptimizer
from hanse.seeds import generator
from hanse.study.settings import Settings


@dataclass(frozen=True)
class Together:
    settings: Settings
    recipe: Recipe
    server: ServerOptimizer
    trainable: Collection[str]
    coarse: list[str]

    def begin(self, sites: Sites, progress: Progress) -> Program[Progress]:
        yield from ()
        return progress

    def round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        number, rows, control = progress.round + 1, sites.rows("train"), progress.control
        sizes = dict.fromkeys(rows, 1) if self.settings.federation.weighting == "uniform" else rows
        invited = self._sampled(list(sizes), number)
        shares = shares_of({name: sizes[name] for name in invited})

        question = self._question(progress, shares, {name: rows[name] for name in invited})
        totals, members, missing, work = yield from sites.gather(question, shares, quorum(self.settings, len(invited)))

        present = sum(shares[name] for name in members) if missing else 1.0
        server = self.server.step(progress.server, self._mean_change(totals, present), self.trainable, number)
        if control is not None:
            # c is the mean of c_i over all sites, also those that sat this round out.
            part = sum(sizes[name] for name in members) / sum(sizes.values()) / present
            control = {name: np.asarray(c + part * totals[CONTROL + name], c.dtype) for name, c in control.items()}
        is_carried = control is not None or bool(self.coarse)
        progress = progress.after_round(
            missing,
            server=server,
            control=control,
            shares=shares_of({name: sizes[name] for name in members}),
            last_counted=progress.last_counted | dict.fromkeys(members if is_carried else (), number),
            batch_seconds=progress.batch_seconds | {name: own.batch_seconds for name, own in work.items()},
        )
        yield from sites.commit(progress)
        return progress

    def _question(self, progress: Progress, shares: dict[str, float], rows: dict[str, int]) -> Train:
        federation, recipe, number = self.settings.federation, self.recipe, progress.round + 1
        if federation.schedule == "semi-sync":
            misses = {name: progress.missed[name][0] for name in progress.missing}
            steps = steps_in_equal_time(recipe, rows, progress.batch_seconds, federation.lambda_, misses)
        else:
            steps = {name: recipe.steps(count) for name, count in rows.items()}
        common_reach = None
        if federation.step_correction:
            rate = recipe.learning_rate.in_round(number)
            # The harmonic mean keeps the step an average of the changes. FedNova's usual mean overshoots and diverges.
            common_reach = 1 / sum(share / recipe.reach(steps[name], rate) for name, share in shares.items())
        influences = (share * (common_reach or steps[name]) for name, share in shares.items())
        return Train(
            number,
            progress.server.weights,
            shares,
            steps,
            progress.control,
            {name: progress.last_counted[name] for name in shares if name in progress.last_counted},
            common_reach,
            federation.fairness,
            bits_for(self.coarse, self.settings, influences),
        )

    def _mean_change(self, totals: Named, present: float) -> Named:
        for_buffers, for_weights = totals[EMPHASIS].tolist() if EMPHASIS in totals else (present, present)
        change = {name.removeprefix(CHANGE): total for name, total in totals.items() if name.startswith(CHANGE)}
        if for_weights == for_buffers == 1:
            return change
        return {name: own / (for_weights if name in self.trainable else for_buffers) for name, own in change.items()}

    def _sampled(self, names: list[str], number: int) -> list[str]:
        wanted = self.settings.federation.sites_per_round
        if wanted is None or wanted >= len(names):
            return names
        chosen = generator(self.settings.seed, "sites", number).choice(len(names), wanted, replace=False)
        return [names[index] for index in sorted(chosen)]
