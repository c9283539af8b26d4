"""Each simulated site's rows, from its own file or from a share of one file."""

from collections.abc import Callable, Iterator

from hanse.data import partition
from hanse.data.sample import Sample, read_source
from hanse.errors import InputError, listed, located
from hanse.names import label_key
from hanse.study.settings import Settings
from hanse.study.source import Source
from hanse.study.study import Study

SiteSamples = tuple[str, Sample, Sample | None]  # The name, the rows, and test rows that were given apart.


def site_samples(study: Study, announce: Callable[[str], None]) -> Iterator[SiteSamples]:
    partition.check_partition(study.settings)
    if study.to_divide is not None:
        announce("Reading the data")
        yield from _divided(study.to_divide, study.settings)
    for name, source in study.sources.items():
        announce(f"Reading site {name}")
        with located(site=name):
            samples = read_source(source, study.settings)
        yield name, *samples


def _divided(source: Source, settings: Settings) -> Iterator[SiteSamples]:
    column = settings.simulation.site_column
    sample, test_sample = read_source(source, settings, [column] if column else [])
    with located(file=sample.table.origin):
        parts = partition.by_rules(sample, settings) if column is None else partition.by_column(sample, column)
    tests = {} if test_sample is None else _test_parts(test_sample, list(parts), settings)
    for name, part in parts.items():
        yield name, part, tests.get(name)


def _test_parts(sample: Sample, names: list[str], settings: Settings) -> dict[str, Sample]:
    column = settings.simulation.site_column
    if column is None or not sample.table.has(column):
        return partition.at_random(sample, names, settings.seed)
    with located(file=sample.table.origin):
        parts = {label_key(name): part for name, part in partition.by_column(sample, column).items()}
        nothing = sample.where(sample.table.row_numbers < 0)
        tests = {name: parts.pop(label_key(name), nothing) for name in names}
        if parts:
            raise InputError(f"The test file has sites that the training file lacks: {listed(parts)}.")
    return tests
