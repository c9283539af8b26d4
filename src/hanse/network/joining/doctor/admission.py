"""Whether the coordinator accepts the site's own certificate, and so shows it the study."""

from contextlib import closing
from pathlib import Path

from hanse.errors import HanseError, InputError
from hanse.network.addresses import Address
from hanse.network.identity.certificates import now
from hanse.network.identity.invitation import Invitation
from hanse.network.identity.site import SiteIdentity
from hanse.network.joining.connection import Connection, RefusedError
from hanse.network.joining.doctor.steps import Finding, in_time
from hanse.network.joining.join import fetch_announcement
from hanse.network.protocol import Announcement


class Admission:
    def __init__(self, invitation: Invitation, folder: Path | None) -> None:
        self._invitation, self._folder = invitation, folder
        self.announcement: Announcement | None = None
        self.needs_invitation = not (folder and (folder / "site.crt").exists())

    def check(self, address: Address) -> Finding:
        try:
            identity = SiteIdentity(self._folder, self._invitation) if self._folder else None
            if identity is None or identity.certificate is None:
                return self._without_certificate()
            if (expiry := identity.certificate.not_valid_after_utc) < now():
                raise InputError(f"This site's certificate expired on {expiry:%Y-%m-%d}. `hanse join` renews it.")
            return self._present(identity, address)
        except HanseError as error:
            return Finding("FAILED", str(error))
        except TimeoutError:
            return Finding("FAILED", "The coordinator does not answer this site's request for the study. Try again.")

    def _without_certificate(self) -> Finding:
        if self._invitation.token is None:
            raise InputError(
                "The invitation is for a site that already has its key. Give its folder with --out or --identity, or "
                "ask the coordinator for a new invitation."
            )
        where = f"is in {self._folder}" if self._folder else "was given (--out)"
        return Finding("ok", f"No site's certificate {where}, so none was tried.")

    def _present(self, identity: SiteIdentity, address: Address) -> Finding:
        try:
            with closing(Connection([address], identity.tls(), lambda _: None)) as connection:
                # As in `hanse join`, an address that is silent must time out before the next is tried.
                self.announcement = in_time(lambda: fetch_announcement(connection, 0), steps=3)
        except RefusedError as refusal:
            if not (identity.has_new_invitation and "revoked" in refusal.cause):
                raise
            self.needs_invitation = True
            return Finding("ok", "This site's certificate is revoked, so `hanse join` will use this invitation.")
        return Finding("ok", "It accepts this site's certificate.")
