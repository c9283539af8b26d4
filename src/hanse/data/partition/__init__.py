"""Making sites from one file, for a simulation."""

from hanse.data.partition.groups import at_random, by_column, numbered_sites, own_rows
from hanse.data.partition.rules import by_rules, check_partition

__all__ = ["at_random", "by_column", "by_rules", "check_partition", "numbered_sites", "own_rows"]
