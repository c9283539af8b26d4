"""Getting a site its certificate over the network, and renewing it."""

import base64
from urllib.parse import quote

from hanse.network.identity.site import SiteIdentity
from hanse.network.joining.connection import Connection, RefusedError


def keep_enrolled(identity: SiteIdentity, connection: Connection) -> None:
    if identity.certificate is None:
        _enrol(identity, connection, renew=False)
    elif identity.has_new_invitation:
        try:
            _enrol(identity, connection, renew=False)
        except RefusedError:  # It may be an older invitation, and the present key still good.
            connection.use(identity.tls())
    renew_if_due(identity, connection)


def renew_if_due(identity: SiteIdentity, connection: Connection) -> None:
    if identity.needs_certificate:
        _enrol(identity, connection, renew=True)


def _enrol(identity: SiteIdentity, connection: Connection, renew: bool) -> None:
    asked = identity.request(renew)
    headers = {"Hanse-Site": quote(asked.site), "Hanse-Request": base64.b64encode(asked.request).decode()}
    headers |= {"Hanse-Token": quote(asked.token)} if asked.token else {}
    connection.use(identity.tls(anonymous=True))  # An expired certificate would fail the handshake.
    identity.accept(connection.persist(lambda: connection.fetch("POST", "/enrol", headers=headers)))
    connection.use(identity.tls())
