"""Asynchronous training: each site works at its own pace, and those that are done are mixed into the model.

A round ends when every site has been in, so that no site's rows go unused however slow it is. Only a site that is at
fault, or out of reach for longer than the deadline, is left out.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from hanse.errors import HanseError
from hanse.federation.attendance import SILENT, outweighing_sites
from hanse.federation.gradient.commit import Commit, TrainAlone, has_commit_rule
from hanse.federation.gradient.progress import Progress, Underway
from hanse.federation.gradient.rows import training_rows
from hanse.federation.gradient.showing import ShowJob
from hanse.federation.gradient.updates import CHANGE, bits_for, forms_of
from hanse.federation.gradient.validation import NO_SCORE, Validation
from hanse.federation.method import shares_of
from hanse.federation.requests import Await, Done, Program, Start
from hanse.federation.sites import GivenUp, Sites
from hanse.federation.sizes import buffer_size, quorum
from hanse.learning.gradient.mixing import Mixing
from hanse.learning.gradient.recipe import Recipe
from hanse.learning.gradient.server import ServerState
from hanse.learning.weighting.commit_rule import TYPICAL_CYCLES, most_epochs
from hanse.learning.weighting.floors import spread_out
from hanse.secure.encoding import NotFiniteError
from hanse.study.settings import Settings

EFFECTIVE_SITES_OUTWEIGHING_NONE = 1.6

Faults = dict[str, HanseError]


@dataclass(frozen=True)
class Apart:
    settings: Settings
    recipe: Recipe
    coarse: list[str]
    validation: Validation | None

    def begin(self, sites: Sites, progress: Progress) -> Program[Progress]:
        """After a restart, the sites get the jobs that they had."""
        if (underway := progress.underway) is None:
            rows = training_rows(sites, self.settings)
            steps = {name: self.recipe.steps(count) for name, count in rows.items()}
            underway = Underway(Mixing.of(self.settings.federation.weighting, rows, steps))
            self._assign(sites, underway, list(rows), progress)
        holders: dict[int, list[str]] = {}
        for name, job in underway.jobs.items():
            holders.setdefault(job, []).append(name)
        for job, names in holders.items():
            yield _start(underway, job, names)
        return replace(progress, underway=underway)

    def round(self, sites: Sites, progress: Progress) -> Program[Progress]:
        underway = progress.underway
        assert underway is not None
        if not progress.is_mid_round:
            underway.due, underway.faults = set(underway.jobs), {}
            if self.settings.federation.weighting == "learned":
                underway.mixing.sizes = shares_of(progress.trust.weights(training_rows(sites, self.settings)))
        while True:
            progress, members, faults, absent = yield from self._commit(sites, progress, underway)
            underway.due.difference_update(members)
            underway.faults |= {name: fault.cause for name, fault in faults.items()}
            if is_over := self._is_over(underway, faults, absent):
                missing = {name: underway.faults.get(name, SILENT) for name in sorted(underway.due)}
                progress = progress.after_round(missing, shares=underway.mixing.shares())
            if progress.round == self.settings.training.rounds:
                yield from sites.commit(progress)
                return progress
            # A job is stored before it is given out, so that a restart gives out the same.
            self._assign(sites, underway, [*members, *faults], progress)
            yield from sites.commit(progress)
            yield _start(underway, underway.commits, [*members, *faults])
            if is_over:
                return progress

    def _is_over(self, underway: Underway, faults: Faults, absent: list[str]) -> bool:
        """Raises the latest fault if too many sites are at fault for there ever to be a quorum."""
        spare = len(underway.jobs) - quorum(self.settings, len(underway.jobs))
        if faults and len(underway.due.intersection(underway.faults)) > spare:
            raise next(iter(faults.values()))
        return len(underway.due) <= spare and len(underway.due.intersection([*underway.faults, *absent])) == len(
            underway.due
        )

    def _commit(
        self, sites: Sites, progress: Progress, underway: Underway
    ) -> Program[tuple[Progress, list[str], Faults, list[str]]]:
        mixing, model = underway.mixing, progress.server.weights
        faults: Faults = {}
        members, absent = sites.pinned(underway.commits + 1), list[str]()
        if self.validation is not None and not underway.scored.issuperset(members or ()):
            members = None  # The sum that is pinned was one of scores.
        while True:
            if members is None:
                members, absent = yield from self._members(sites, progress, underway, faults)
            number, weights = underway.commits + 1, mixing.weights(members)
            if self.validation is not None and len(members) > 1 and outweighing_sites(weights):
                weights = spread_out(weights, EFFECTIVE_SITES_OUTWEIGHING_NONE)
            jobs = {name: underway.jobs[name] for name in members}
            counted = {name: underway.last_counted[name] for name in members if name in underway.last_counted}
            bits = bits_for(self.coarse, self.settings, mixing.influences(members).values())
            question = Commit(number, jobs, weights, counted, forms_of(model), bits, mixing.uses_cache)
            totals = yield from sites.sum_or_give_up(question, members)
            if not isinstance(totals, GivenUp):
                break
            members, faults = None, faults | totals.faults

        total = {name: totals[CHANGE + name] for name in model}
        model = mixing.mix(model, weights, total, {name: underway.bases[job] for name, job in jobs.items()})
        underway.commits = number
        underway.last_counted.update(dict.fromkeys(members, number))
        return replace(progress, server=ServerState(model), is_mid_round=True), members, faults, absent

    def _members(
        self, sites: Sites, progress: Progress, underway: Underway, faults: Faults
    ) -> Program[tuple[list[str], list[str]]]:
        """One site, or else all that are done. Sites whose jobs failed are added to `faults`."""
        count, mixing = len(underway.jobs), underway.mixing
        needed = buffer = buffer_size(self.settings, count)
        while True:
            if count - len(faults) < needed:
                raise next(iter(faults.values()))
            done: Done = yield Await(needed, faults.keys())
            faults |= {name: reply for name, reply in done.replies.items() if isinstance(reply, HanseError)}
            ready = [name for name in done.replies if name not in faults]
            if self.validation is not None:
                faults |= yield from self._score(
                    sites, progress, underway, ready[:1] if buffer == 1 else ready, self.validation
                )
                ready = [name for name in ready if name in underway.scored and name not in faults]
            if len(ready) < needed:
                continue
            if buffer == 1:
                return ready[:1], done.absent
            heavy = (
                outweighing_sites(mixing.influences(ready)) if self.settings.security.aggregation != "none" else None
            )
            if not heavy or heavy <= outweighing_sites(mixing.influences(list(underway.jobs))):
                return sorted(ready), done.absent
            needed = len(ready) + 1

    def _score(
        self, sites: Sites, progress: Progress, underway: Underway, ready: list[str], validation: Validation
    ) -> Program[Faults]:
        """The scores become the sites' weights. Their sum takes a number from the count of commits."""
        if not (jobs := {name: underway.jobs[name] for name in ready if name not in underway.scored}):
            return {}
        turn, model, mixing = underway.commits + 1, progress.server.weights, underway.mixing
        notice = ShowJob(turn, jobs, validation.evaluators(sites, turn), sum(own.nbytes for own in model.values()))
        shown, faults = yield from sites.ask(notice, list(jobs), 0, lambda _: None)
        if not shown:
            return faults
        for name, score in (yield from validation.scores(sites, turn, shown, model)).items():
            if not score > 0:
                faults[name] = NotFiniteError(NO_SCORE, site=name)
                continue
            cycle = (
                shown[name].work.steps // self.recipe.steps_per_epoch(sites.counts[name].train),
                mixing.staleness(name),
            )
            underway.cycles[name] = [*underway.cycles.get(name, [])[: TYPICAL_CYCLES.stop], cycle]
            mixing.sizes[name], mixing.steps[name] = score, shown[name].work.steps
            underway.scored.add(name)
        underway.commits = turn
        yield from sites.commit(replace(progress, is_mid_round=True))
        return faults

    def _assign(self, sites: Sites, underway: Underway, names: list[str], progress: Progress) -> None:
        job = underway.commits
        for name in names:
            if (last := underway.jobs.get(name)) is not None:
                underway.workers[last] -= 1
                if not underway.workers[last]:
                    del underway.workers[last], underway.bases[last], underway.rounds[last]
            underway.jobs[name] = job
            underway.scored.discard(name)
            if has_commit_rule(self.settings) and sites.counts[name].validation:
                underway.most_epochs[name] = most_epochs(underway.cycles.get(name, []))
        underway.bases[job], underway.workers[job] = progress.server.weights, len(names)
        underway.rounds[job] = progress.round + 1


def _start(underway: Underway, job: int, names: list[str]) -> Start:
    steps = {name: underway.mixing.steps[name] for name in names}
    epochs = {name: underway.most_epochs[name] for name in names if name in underway.most_epochs}
    return Start(TrainAlone(job, underway.rounds[job], underway.bases[job], epochs), steps)
