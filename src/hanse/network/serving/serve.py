"""`hanse serve`: one run of a study, from the invitations to the final model."""

import asyncio
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from msgspec.structs import replace

from hanse.data.partition import by_column, numbered_sites
from hanse.data.sample import read_source
from hanse.errors import InputError, listed
from hanse.network.addresses import Address
from hanse.network.identity.authority import Authority
from hanse.network.protocol import Finish
from hanse.network.serving.checkpoint import Checkpoint
from hanse.network.serving.driver import Driver
from hanse.network.serving.listener import Listener, listening_socket
from hanse.network.serving.live import live_page
from hanse.network.serving.routes import Routes
from hanse.network.storage import only_process
from hanse.plan.plan import Plan
from hanse.report.assembly import trained_model
from hanse.report.record import Record
from hanse.report.result import Result
from hanse.study.study import Study, site_name
from hanse.study.trust import trust

Say = Callable[[str], None]
READ_BUFFER_BYTES = 1 << 19


@dataclass(frozen=True)
class Serving:
    out: Path
    listen: Address
    addresses: Sequence[str] = ()  # By which sites reach it.
    identity: Path | None = None
    sites: Sequence[str] = ()  # For a study that does not name them.
    live: Address | None = None
    restart: bool = False


def serve(study: Study, how: Serving, say: Say) -> Record:
    plan = Plan(study)
    sites = _site_names(study, how.sites)
    plan.check_site_count(len(sites))
    with only_process(how.out):
        checkpoint = Checkpoint(how.out / "state", study.fingerprint, sites, how.restart)
        authority = Authority(how.identity or how.out / "identity", create=True)
        # Port 0 means any, but a restart must be where the invitations say.
        with listening_socket(how.listen._replace(port=how.listen.port or checkpoint.run.port)) as server:
            checkpoint.note(port=server.getsockname()[1])
            addresses = _public_addresses(how, checkpoint.run.port)
            authority.set_addresses(addresses)
            say(f"Study '{study.settings.name}', fingerprint {study.fingerprint}")
            say(f"Listening on {how.listen._replace(port=checkpoint.run.port)}")
            say(f"Sites connect to {' or '.join(map(str, addresses))}")
            _invite(authority, sites, how.out / "invitations", say)
            for code in study.code:
                trust(code)
            with asyncio.Runner(loop_factory=_fast_loop) as runner:
                driver = Driver(plan, authority, checkpoint, say)
                return runner.run(_run(driver, server, [address.host for address in addresses], how, say))


async def _run(driver: Driver, server: socket.socket, hosts: list[str], how: Serving, say: Say) -> Record:
    routes = Routes(driver.authority, driver.board, driver.announcement, driver.standing)
    silent = logging.Logger("silent", logging.CRITICAL)  # aiohttp would log a traceback for each stranger's mistake.
    http = web.Server(
        routes.handle,
        handler_cancellation=True,
        access_log=None,
        logger=silent,
        auto_decompress=False,
        lingering_time=0,
        read_bufsize=READ_BUFFER_BYTES,
    )
    listener = Listener(http, driver.authority.server_tls(hosts))
    routes.known_key = lambda transport: listener.keys.get(transport)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(_close, http, driver)
        stack.callback(asyncio.create_task(listener.accept_on(server)).cancel)
        if how.live is not None:
            say(f"Live page: {await stack.enter_async_context(live_page(driver, how.live))}")
        finish = (await driver.train(routes.enrolled)).finish
        record = finish.record
        model = await asyncio.to_thread(trained_model, driver.plan, record, finish.weights, {})
        if moved_to := await asyncio.to_thread(Result(record, model).save, how.out):
            say(f"The run that was in this folder is now in {moved_to}.")
        del model
        # What sites share of their metrics is for the coordinator alone.
        for_sites = replace(record, sites={name: replace(own, scores=None) for name, own in record.sites.items()})
        if undelivered := await driver.deliver(Finish(for_sites, finish.weights)):
            say(f"No receipt came from {listed(undelivered)}. If they lack the model, run this command again.")
    return record


async def _close(http: web.Server, driver: Driver) -> None:
    driver.board.close()
    http.pre_shutdown()
    await http.shutdown(2)


def _fast_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _site_names(study: Study, given: Sequence[str]) -> list[str]:
    settings = study.settings
    named = settings.sites or numbered_sites(settings.simulation.sites or 0)
    if given and named:
        raise InputError("The study names its sites, so --site is not needed.")
    if given or named:
        return named or list(dict.fromkeys(map(site_name, given)))
    source, column = study.to_divide, settings.simulation.site_column
    if source is None or column is None or not source.file.is_file():
        raise InputError("The study takes its sites from a file that is not here. Name each with --site NAME.")
    return list(by_column(read_source(source, settings, [column])[0], column))


def _public_addresses(how: Serving, port: int) -> list[Address]:
    if how.addresses:
        return list(dict.fromkeys(Address.parse(text, port) for text in how.addresses))
    try:
        is_everywhere = ipaddress.ip_address(how.listen.host).is_unspecified
    except ValueError:
        is_everywhere = False
    hosts = [socket.gethostname(), "localhost"] if is_everywhere else [how.listen.host]
    return [Address.parse(host, port) for host in hosts]


def _invite(authority: Authority, sites: list[str], folder: Path, say: Say) -> None:
    for site in sites:
        path = authority.keep_invited(site, folder)
        standing = authority.register.members[site].standing
        if standing == "invited":
            say(f"Send site {site} its invitation: {path}" if path else f"Site {site} has been invited.")
        elif standing != "enrolled":
            say(f"Site {site} is revoked. To let it back, run: hanse identity invite")
