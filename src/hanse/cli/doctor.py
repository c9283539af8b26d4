"""The command that finds out why a site cannot take part."""

from pathlib import Path
from typing import Annotated

import typer

from hanse.cli.options import Addresses, DecimalMark, Encoding, IdentityFolder, InvitationFile, Sheet
from hanse.cli.terminal import say
from hanse.errors import InputError

commands = typer.Typer()


@commands.command()
def doctor(
    invitation: InvitationFile,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="This site's table.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The site's folder, if it has joined.")] = None,
    identity: IdentityFolder = None,
    addresses: Addresses = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
) -> None:
    """Test a site's connection, clock and data. The invitation stays unused."""
    from hanse.network.identity.invitation import read_invitation
    from hanse.network.joining.doctor.examine import examine
    from hanse.study.source import Source

    given = {"file": data, "sheet": sheet, "decimal": decimal, "encoding": encoding}
    source = Source.of(given, Path(), "--data") if data else None
    folder = identity or (out / "identity" if out else None)
    has_failed = False
    try:
        for step, (verdict, words) in examine(read_invitation(invitation), source, folder, addresses or ()):
            say(f"{step:<7}{verdict:<9}{' '.join(words.splitlines())}")
            has_failed |= verdict == "FAILED"
    except OSError as error:  # Even asking whether a file exists fails in another user's folder.
        if error.filename is None:
            raise
        raise InputError(f"Cannot read this: {error.strerror}.", file=str(error.filename)) from error
    if has_failed:
        raise typer.Exit(InputError.exit_status)
