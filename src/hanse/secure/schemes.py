"""The values of `security.aggregation`."""

from hanse.secure.masks import MASKED
from hanse.secure.unmasked import UNMASKED

SCHEMES = {"masked": MASKED, "none": UNMASKED}
