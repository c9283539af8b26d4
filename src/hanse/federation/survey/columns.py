"""Which columns the sites have in common, and which of them the study wants."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from hanse.data.selection import is_pattern, is_used, matches, matches_any, role_columns
from hanse.errors import InputError, did_you_mean, listed
from hanse.federation.holdings import Holdings
from hanse.federation.messages import Notice
from hanse.federation.survey.findings import NOT_SHARED, Findings
from hanse.names import name_key
from hanse.study.settings import Data, Settings

TensorForm = tuple[list[int], str]


class Introduction(Struct, frozen=True):
    columns: list[str]
    tensor_form: TensorForm | None
    image_size: tuple[int, int] | None = None


class Introduce(Notice[Introduction], frozen=True):
    def apply(self, site: Holdings) -> Introduction:
        sample, data = site.cohort.train, site.settings.data
        for name in data.features or ():
            if not is_pattern(name):
                sample.column(name)  # If it is missing, the error names this site's file.
        # A study that lists its features has no need to know what else a site records.
        wanted = ["*"] if data.features is None else [*data.features, *_mentions(data)]
        columns = [name for name in sample.table.names if matches_any(name, wanted)]
        tensors = sample.tensors
        form = None if tensors is None else (list(tensors.row_shape), tensors.dtype)
        return Introduction(columns, form, sample.images.size if sample.images else None)


def image_size(introductions: dict[str, Introduction]) -> tuple[int, int] | None:
    (first_site, first), *others = ((site, told.image_size) for site, told in introductions.items())
    for site, size in others:
        if size != first:
            own, usual = (f"images of {s[0]} x {s[1]} pixels" if s else "no image files" for s in (size, first))
            advice = " Set 'data.image_size'." if size and first else ""
            raise InputError(f"It has {own}, but site {first_site} has {usual}.{advice}", site=site)
    return first


def columns_beside_images(introductions: dict[str, Introduction], settings: Settings) -> list[str]:
    names = dict.fromkeys(name for told in introductions.values() for name in told.columns)
    return [name for name in names if not is_used(name, settings) and not matches_any(name, settings.data.ignore)]


def tensor_form(introductions: dict[str, Introduction]) -> TensorForm | None:
    (first_site, first), *others = ((site, told.tensor_form) for site, told in introductions.items())
    for site, form in others:
        if form != first:
            own, usual = (f"{f[1]} rows of shape {f[0]}" if f else "a table" for f in (form, first))
            raise InputError(f"It has {own}, but site {first_site} has {usual}.", site=site)
    return first


def candidate_columns(introductions: dict[str, Introduction], settings: Settings, findings: Findings) -> list[str]:
    data = settings.data
    by_site = {site: {name_key(name): name for name in told.columns} for site, told in introductions.items()}
    names = _usual_names(list(by_site.values()))
    _check_mentions(data, list(names.values()), findings)

    reserved = {name_key(name) for name in (*role_columns(data), settings.simulation.site_column or "")}
    for name in data.features or ():
        if name_key(name) in reserved:
            raise InputError(f"'{name}' cannot be in 'data.features', as the study gives it another job.")
    wanted = {
        key: name if is_pattern(pattern) else pattern
        for pattern in (["*"] if data.features is None else data.features)
        for key, name in names.items()
        if matches(name, pattern) and key not in reserved and not matches_any(name, data.ignore)
    }

    for key, name in wanted.items():
        lacking = [site for site, own in by_site.items() if key not in own]
        if 2 * len(lacking) > len(by_site) or (len(lacking) == 1 and len(by_site) == 2):
            findings.leave_out([name], NOT_SHARED)
        elif lacking:
            unshared = [own for k, own in by_site[lacking[0]].items() if any(k not in o for o in by_site.values())]
            raise InputError(
                f"It has no column '{name}', which other sites have.{did_you_mean(name, unshared)} "
                "Rename or add the column (it may be empty), or list it in 'data.ignore'.",
                site=lacking[0],
            )
    return [name for name in wanted.values() if name not in findings.left_out]


def _usual_names(by_site: list[dict[str, str]]) -> dict[str, str]:
    """Every column by its key, in the order and the spelling that most sites use."""
    shared = set(by_site[0]).intersection(*by_site)
    usual_order = Counter(tuple(key for key in own if key in shared) for own in by_site).most_common(1)[0][0]
    spellings: dict[str, Counter[str]] = {key: Counter() for key in usual_order}
    for own in by_site:
        for key, name in own.items():
            spellings.setdefault(key, Counter())[name] += 1
    return {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}


def _mentions(data: Data) -> dict[str, str]:
    """The key of the study under which each column or pattern stands."""
    by_key: dict[str, Iterable[str]] = {
        "ignore": data.ignore,
        "missing": data.missing if isinstance(data.missing, dict) else (),
        "ranges": data.ranges,
        "categorical": data.categorical,
        "features": data.features or (),
    }
    return {pattern: key for key, patterns in by_key.items() for pattern in patterns}


def _check_mentions(data: Data, names: list[str], findings: Findings) -> None:
    """A misspelt name would otherwise let an ignored column, or a missing mark, into the model."""
    needless = []
    for pattern, key in _mentions(data).items():
        if not any(matches(name, pattern) for name in names):
            hint = did_you_mean(pattern, (name for name in names if not matches_any(name, data.ignore)))
            if hint or key != "ignore":
                raise InputError(
                    f"'data.{key}' names '{pattern}', which is no site's column."
                    + (hint or f" Their columns are {listed(names, 20)}.")
                )
            needless.append(pattern)
    findings.remark_on(needless if data.features is None else [], "No site has {}, which 'data.ignore' names.")
