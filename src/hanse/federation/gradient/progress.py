"""All that the coordinator carries from one round to the next."""

from msgspec import Struct, field
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.learning.gradient.job import Work
from hanse.learning.gradient.mixing import Mixing
from hanse.learning.gradient.server import ServerState
from hanse.learning.weighting.trust import Trust


class Best(Struct, frozen=True):
    round: int
    weights: Named
    validation_loss: float


class Underway(Struct):
    """Of an asynchronous run. It changes in place, so that a commit takes no longer when there are more sites."""

    mixing: Mixing
    commits: int = 0
    # A job's number is that of the commits before it, and it starts from the model that they made.
    jobs: dict[str, int] = {}  # By site.
    bases: dict[int, Named] = {}  # By job, as are the next two.
    rounds: dict[int, int] = {}
    workers: dict[int, int] = {}  # How many sites have it.
    last_counted: dict[str, int] = {}  # The commit.
    due: set[str] = set()  # The sites that have not been in this round yet.
    faults: dict[str, str] = {}  # In this round, by site.
    # Under validation weighting, by site:
    scored: set[str] = set()  # Its finished job has been scored.
    most_epochs: dict[str, int] = {}  # In its job.
    cycles: dict[str, list[tuple[int, int]]] = {}  # The epochs and staleness of its first jobs, and of its last.


class Scored(Struct, frozen=True):
    """A round whose models are scored, and yet to be mixed."""

    scores: dict[str, float]
    missing: dict[str, str]
    work: dict[str, Work]


class Progress(Struct, frozen=True):
    server: ServerState
    control: Named | None
    round: int = 0  # That have ended.
    shares: dict[str, float] = {}
    last_counted: dict[str, int] = {}
    batch_seconds: dict[str, float] = {}  # As last measured.
    missing: dict[str, str] = {}  # From this round, and why.
    missed: dict[str, tuple[int, str]] = {}  # By site: how many rounds, and why the last.
    best: Best | None = None
    unvalidated: int = 0  # Rounds since the best.
    underway: Underway | None = None
    is_mid_round: bool = False
    scored: Scored | None = None
    control_weights: dict[str, float] = {}  # Each site's weight in the control.
    shrunk: int = 0  # Changes that were beyond the norm bound.
    reviewed: int = 0  # The last round after which the trust was looked at.
    trust: Trust = field(default_factory=Trust)

    def after_round(self, missing: dict[str, str], **changes: object) -> "Progress":
        missed = self.missed | {name: (self.missed.get(name, (0, ""))[0] + 1, why) for name, why in missing.items()}
        return replace(
            self, round=self.round + 1, missing=missing, missed=missed, is_mid_round=False, scored=None, **changes
        )
