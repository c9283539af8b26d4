"""Virtual time. It follows the rules of the real coordinator's board: quorums, deadlines and missing sites."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hanse.federation.costs import Accounts
from hanse.federation.requests import Await, Done
from hanse.learning.gradient.job import Work
from hanse.simulation.machines import SECOND, Machine, Stretch, ticks


class _Stint(Struct, frozen=True):
    """A site's work on one job, which may lie in the future."""

    site: str
    steps: int
    stretches: list[Stretch]

    @property
    def work(self) -> Work:
        busy = max(sum(end - start for start, end in self.stretches), 1)
        return Work(self.steps, busy / SECOND, max(busy / self.steps, 1) / SECOND)


class Time(Struct):
    """The clock as plain data."""

    now: int = 0
    free_at: dict[str, int] = {}  # Of the sites that are working on a round that went on without them.
    missing: set[str] = set()
    unbilled: list[_Stint] = []
    jobs: dict[str, int] = {}  # Each site's latest.
    coming: list[tuple[int, str]] = []  # A heap of when sites will say that their jobs are done.
    done: list[str] = []


class Clock:
    def __init__(self, machines: Mapping[str, Machine], deadline: float, accounts: Accounts, time: Time) -> None:
        self._machines, self._deadline, self._accounts, self._time = machines, ticks(deadline), accounts, time
        self._unsteady = [site for site, machine in machines.items() if machine.spells]

    def exchange(
        self, sites: Sequence[str], enough: int | None, size: int, steps: Mapping[str, int], reply_size: int
    ) -> dict[str, Work | None]:
        """A command to each site, any work that it takes, and a reply. Returns the sites whose reply came in time."""
        time, fetched, replied, stints = self._time, {}, {}, {}
        for site in sites:
            machine = self._machines[site]
            fetched[site] = machine.back_at(max(time.now, time.free_at.get(site, 0)))
            ready = machine.after_transfer(fetched[site], size)
            if site in steps:
                stints[site] = _Stint(site, steps[site], machine.work(ready, steps[site]))
                ready = stints[site].stretches[-1][1]
            replied[site] = machine.after_transfer(ready, reply_size)

        moving = max((sum(map(self._machines[site].transfer, (size, reply_size))) for site in sites), default=0)
        time.now = self._closing(fetched, replied, enough, time.now + moving)
        for site in sites:
            if fetched[site] <= time.now:
                time.free_at[site] = replied[site]
                time.unbilled += [stints[site]] if site in stints else []
        time.missing.difference_update(sites)
        time.missing.update(site for site in sites if replied[site] > time.now)
        return {site: stints[site].work if site in stints else None for site in sites if site not in time.missing}

    def start(self, job: int, steps: Mapping[str, int], size: int) -> list[str]:
        """Returns the sites that did not have the job already."""
        time = self._time
        sites = [site for site in steps if time.jobs.get(site) != job]
        time.done = [site for site in time.done if site not in sites]
        for site in sites:
            machine, time.jobs[site] = self._machines[site], job
            stint = _Stint(site, steps[site], machine.work(machine.after_transfer(time.now, size), steps[site]))
            time.unbilled.append(stint)
            heapq.heappush(time.coming, (machine.after_transfer(stint.stretches[-1][1], 0), site))
        return sites

    def wait_for_jobs(self, wanted: Await) -> Done:
        time = self._time
        for site in time.missing.intersection(time.done):  # It was done, and then let a deadline pass.
            time.done.remove(site)
            time.missing.remove(site)
            heapq.heappush(time.coming, (self._machines[site].back_at(time.free_at.pop(site, time.now)), site))
        while time.coming and (
            time.coming[0][0] <= time.now or sum(site not in wanted.passed_over for site in time.done) < wanted.enough
        ):
            moment, site = heapq.heappop(time.coming)
            time.now = max(time.now, moment)
            time.done.append(site)
            time.missing.discard(site)
        replies = dict.fromkeys(site for site in time.done if site not in wanted.passed_over)
        since = time.now - self._deadline
        return Done(replies, [site for site in self._unsteady if self._machines[site].back_at(since) > time.now])

    def bill(self) -> None:
        """Bring the accounts up to now."""
        time, accounts = self._time, self._accounts
        accounts.books.seconds, steps = time.now / SECOND, dict[str, int]()
        for stint in time.unbilled:
            for start, end in stint.stretches:
                accounts.worked(stint.site, start / SECOND, min(end, time.now) / SECOND)
            if stint.stretches[-1][1] <= time.now:
                steps[stint.site] = steps.get(stint.site, 0) + stint.steps
        accounts.trained(steps)
        time.unbilled = [stint for stint in time.unbilled if stint.stretches[-1][1] > time.now]

    def _closing(self, fetched: dict[str, int], replied: dict[str, int], enough: int | None, moving_until: int) -> int:
        moments = [self._time.now, *sorted(replied.values())]
        if enough is None:
            return moments[-1]
        enough_at, missing = moments[min(enough, len(replied))], self._time.missing & replied.keys()
        closing = max([enough_at, *(moment for site, moment in replied.items() if site not in missing)])
        for site in sorted(missing, key=fetched.__getitem__):
            if fetched[site] <= closing:  # It has been heard from again, so it is waited for.
                closing = max(closing, replied[site])
        return min(closing, max(enough_at, moving_until) + self._deadline)
