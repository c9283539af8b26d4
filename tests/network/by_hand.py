"""Acting as a site one request at a time, and running commands in the test's own process."""

import io
import os
import sys
from contextlib import closing, contextmanager
from typing import NamedTuple

import pytest

from hanse.cli.app import main
from hanse.network import wire
from hanse.network.addresses import Address
from hanse.network.identity.authority import Authority
from hanse.network.identity.invitation import read_invitation
from hanse.network.identity.site import SiteIdentity
from hanse.network.joining.connection import Connection, RefusedError
from hanse.network.joining.enrolment import keep_enrolled
from hanse.network.protocol import Announcement, Command
from tests.network.federation import COORDINATOR, Federation, write_study
from tests.support import cohort


def small_study(folder, tables="", sites=3):
    return write_study(folder, tables, cohort(100 * sites, sites=sites))


@contextmanager
def without_proxies():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        yield


@contextmanager
def serving(study_file, *options):
    with without_proxies(), Federation(study_file) as federation:
        federation.serve(*options)
        assert federation.is_running(COORDINATOR)
        yield federation


def authority_of(federation):
    return Authority(federation.folder / COORDINATOR / "identity")


def found(folder):
    """An authority with no coordinator."""
    authority = Authority(folder / "authority", create=True)
    authority.set_addresses([Address("127.0.0.1", 8443)])
    return authority


def certified(authority, site, folder):
    identity = SiteIdentity(folder, read_invitation(authority.invite(site, folder.parent / "invitations")))
    asked = identity.request(renew=False)
    identity.accept(authority.issue(site, asked.request, asked.token))
    return identity


class Actor:
    """Each request has a connection of its own."""

    def __init__(self, invitation_file, folder):
        self.invitation = read_invitation(invitation_file)
        self.identity, self.site = SiteIdentity(folder, self.invitation), self.invitation.site
        self.address = Address.parse(self.invitation.addresses[0])

    def connection(self, tls=None):
        return closing(Connection([self.address], tls or self.identity.tls(), print))

    def enrol(self):
        with self.connection() as connection:
            keep_enrolled(self.identity, connection)
        return self

    def ask(self, method, path, query=None, body=None, tls=None):
        with self.connection(tls) as connection:
            return connection.request(method, path, query, body).read()

    def status(self, *request, **how):
        try:
            self.ask(*request, **how)
        except RefusedError as refusal:
            return refusal.status
        return 200

    def stamp(self, **changes):
        return {"run": wire.decode(self.ask("GET", "/study"), Announcement).run, "site": self.site, **changes}

    def command(self):
        return wire.decode(self.ask("GET", "/command", self.stamp()), Command)


class Outcome(NamedTuple):
    status: int
    text: str


def hanse(*arguments, typed=""):
    """An error that users would see as a traceback is raised."""
    output = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, without_proxies(), pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "argv", ["hanse", *map(str, arguments)])
        patch.setattr(sys, "stdin", io.StringIO(typed))
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "stderr", output)
        main()
    return Outcome(ending.value.code or 0, output.getvalue())
