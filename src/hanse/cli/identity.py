"""`hanse identity`: a federation's members, with no coordinator running or while one runs."""

from pathlib import Path
from typing import Annotated

import typer

from hanse.cli.options import Addresses, InvitationFile
from hanse.cli.terminal import say

commands = typer.Typer(no_args_is_help=True, help="Invite, revoke and certify sites.", rich_markup_mode=None)

Site = Annotated[str, typer.Argument(metavar="SITE")]
AuthorityFolder = Annotated[Path, typer.Option(metavar="DIR", help="The coordinator's keys, such as run/identity.")]
SiteFolder = Annotated[Path, typer.Option(metavar="DIR", help="The site's keys.")]
NewFile = Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")]


@commands.command()
def invite(
    site: Site,
    identity: AuthorityFolder,
    addresses: Addresses = None,
    days: Annotated[float, typer.Option(min=0, max=365, help="How long the invitation lasts.")] = 7,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="If not 'invitations' beside --identity.")] = None,
) -> None:
    """Write a new single-use invitation. With --address, this may found the federation."""
    from hanse.network.addresses import Address
    from hanse.network.identity.authority import Authority
    from hanse.study.study import site_name

    parsed = [Address.parse(text) for text in addresses or ()]
    authority = Authority(identity, create=bool(parsed))
    if parsed:
        authority.set_addresses(parsed)
    path = authority.invite(site_name(site), out or identity.parent / "invitations", days)
    say(f"Send site {site} its invitation: {path}")


@commands.command()
def revoke(site: Site, identity: AuthorityFolder) -> None:
    """Refuse a site's key and invitation from now on, also in a run that is under way."""
    from hanse.network.identity.authority import Authority

    Authority(identity).revoke(site)
    say(f"Site {site} is revoked.")


@commands.command("list")
def list_members(identity: AuthorityFolder) -> None:
    """Show each site's standing."""
    from hanse.network.identity.authority import Authority

    say(*(f"{site}: {member.standing}" for site, member in Authority(identity).register.members.items()))


@commands.command()
def request(invitation: InvitationFile, identity: SiteFolder, out: NewFile) -> None:
    """At a site: make its key, or renew for the one it has, and write a request to carry to the coordinator."""
    from hanse.network.identity import offline

    offline.write_request(invitation, identity, out)
    say(f"Send {out} to the coordinator, by a channel that you both trust. It holds no private key.")


@commands.command()
def issue(request: Annotated[Path, typer.Argument(metavar="REQUEST")], identity: AuthorityFolder, out: NewFile) -> None:
    """At the coordinator: write the certificate for a site's request."""
    from hanse.network.identity import offline

    say(f"Send {out} to site {offline.answer_request(request, identity, out)}.")


@commands.command()
def accept(
    invitation: InvitationFile,
    certificate: Annotated[Path, typer.Argument(metavar="CERTIFICATE")],
    identity: SiteFolder,
) -> None:
    """At a site: take in the certificate that the coordinator issued."""
    from hanse.network.identity import offline

    offline.accept_certificate(invitation, certificate, identity)
    say(f"The site's identity is ready. Join with --identity {identity}.")
