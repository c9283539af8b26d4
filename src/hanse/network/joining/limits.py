"""A site's standing limits. They hold for every study, whoever approves it."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from hanse.data.schema import FEWEST_SITES
from hanse.data.selection import is_used, matches_any
from hanse.errors import InputError, did_you_mean, listed, located
from hanse.federation.sizes import usual_sum
from hanse.plan.plan import Plan
from hanse.study.parsing import read_toml

LIMITS_FILE = "limits.toml"


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    allow_unmasked: bool = True
    allow_code: bool = True
    allow_sharing_metrics: bool = True
    allow_showing_model: bool = True
    fewest_sites: Annotated[int, Meta(ge=1)] = 1
    never_use: list[str] = []

    def check_study(self, plan: Plan, site_count: int) -> None:
        settings = plan.settings
        smallest_sum = usual_sum(settings, site_count)
        if settings.federation.weighs_on_validation_rows:  # Only the trusted sites may count.
            smallest_sum = min(smallest_sum, FEWEST_SITES)
        breaches = {
            "its sums are not masked": not (self.allow_unmasked or plan.scheme.hides_single_sites),
            "it runs its own code": not self.allow_code and bool(plan.study.code),
            "it shares each site's metrics": not self.allow_sharing_metrics and settings.security.share_site_metrics,
            "it shows this site's model to other sites": not self.allow_showing_model
            and settings.security.evaluation == "plain",
            f"its sums cover {smallest_sum} sites, not {self.fewest_sites}": smallest_sum < self.fewest_sites,
        }
        if found := [breach for breach, applies in breaches.items() if applies]:
            raise InputError(f"The study is outside this site's limits: {'; '.join(found)}.")

    def check_columns(self, plan: Plan, columns: tuple[str, ...]) -> None:
        settings = plan.settings
        if self.never_use and settings.data.columns:
            raise InputError(
                "The study is outside this site's limits: it gives the file's columns its own names, so never_use "
                "cannot be checked."
            )
        if used := [name for name in columns if matches_any(name, self.never_use) and is_used(name, settings)]:
            raise InputError(f"The study is outside this site's limits: it may use {listed(used)}.")


def read_limits(path: Path) -> Limits:
    with located(file=str(path)):
        if not path.is_file():
            raise InputError("There is no file of limits here.")
        table = read_toml(path)
        for key in table.keys() - set(Limits.__struct_fields__):
            raise InputError(f"Unknown limit '{key}'.{did_you_mean(key, Limits.__struct_fields__)}")
        try:
            return msgspec.convert(table, Limits, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A limit has a wrong value. {error}.") from error
