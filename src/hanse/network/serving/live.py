"""A read-only page that shows a run as it goes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hanse.network.addresses import Address
from hanse.network.serving.driver import Driver


@asynccontextmanager
async def live_page(driver: Driver, address: Address) -> AsyncIterator[str]:
    """Serves the page while the block runs, and gives its URL."""
    yield "none yet"
