"""All that the coordinator carries from one round to the next."""

from msgspec import Struct
from msgspec.structs import replace

from hanse.arrays import Named
from hanse.learning.gradient.mixing import Mixing
from hanse.learning.gradient.server import ServerState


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

    def after_round(self, missing: dict[str, str], **changes: object) -> "Progress":
        missed = self.missed | {name: (self.missed.get(name, (0, ""))[0] + 1, why) for name, why in missing.items()}
        return replace(self, round=self.round + 1, missing=missing, missed=missed, is_mid_round=False, **changes)
