"""The commands for a study across real institutions."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hanse.cli.options import (
    Addresses,
    Changes,
    DecimalMark,
    Encoding,
    IdentityFolder,
    InvitationFile,
    RunFolder,
    Sheet,
    StudyFile,
)
from hanse.cli.terminal import say
from hanse.errors import HanseError
from hanse.processes import long_running

if TYPE_CHECKING:
    from hanse.report.record import Record

commands = typer.Typer()


@commands.command()
def serve(
    study: StudyFile,
    out: RunFolder,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="An address of this machine.")],
    addresses: Addresses = None,
    identity: IdentityFolder = None,
    sites: Annotated[
        list[str] | None, typer.Option("--site", metavar="NAME", help="A site, if the study names none.")
    ] = None,
    live: Annotated[str, typer.Option(metavar="HOST:PORT", help="For the live page, or 'off'.")] = "127.0.0.1:0",
    restart: Annotated[bool, typer.Option("--restart", help="Begin anew, and do not go on with a run.")] = False,
    changes: Changes = None,
) -> None:
    """Coordinate a study. The same command goes on after any interruption."""
    with long_running():
        from hanse.network.addresses import Address
        from hanse.network.serving.serve import Serving, serve
        from hanse.study.study import Study

        page = None if live == "off" else Address.parse(live)
        how = Serving(out, Address.parse(listen), addresses or (), identity, sites or (), page, restart)
        _conclude(serve(Study.load(study, changes or ()), how, say), out)


@commands.command()
def join(
    invitation: InvitationFile,
    data: Annotated[Path, typer.Option(metavar="FILE", help="This site's table, or folder of images.")],
    out: RunFolder,
    approve: Annotated[str | None, typer.Option(metavar="FINGERPRINT", help="Approve this study unasked.")] = None,
    roster: Annotated[str | None, typer.Option(metavar="FINGERPRINT", help="Accept only these sites' keys.")] = None,
    identity: IdentityFolder = None,
    limits: Annotated[Path | None, typer.Option(metavar="FILE", help="This site's standing limits.")] = None,
    addresses: Addresses = None,
    test_data: Annotated[Path | None, typer.Option(metavar="FILE", help="Test rows that are kept apart.")] = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
) -> None:
    """Take part in a study as a site. The same command goes on after any interruption."""
    with long_running():
        from hanse.cli.operator import AtTerminal
        from hanse.network.joining.join import Joining, join
        from hanse.study.source import Source

        given = {"file": data, "test_file": test_data, "sheet": sheet, "decimal": decimal, "encoding": encoding}
        how = Joining(
            invitation, Source.of(given, Path(), "--data"), out, approve, roster, identity, limits, addresses or []
        )
        record = join(how, AtTerminal())
    if record is None:
        say(f"The run has ended, and its results are in {out}. For a new one, start this after the coordinator.")
    else:
        _conclude(record, out)


@commands.command()
def log(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A site's folder.")],
    identity: IdentityFolder = None,
    head: Annotated[str | None, typer.Option(help="The site's log_head from the coordinator's result.json.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Show every entry, not a summary.")] = False,
) -> None:
    """Show all that a site has sent, and check that its log is unaltered."""
    from hanse.cli.sent import log_lines
    from hanse.network.identity.site import membership_in
    from hanse.network.joining.log import verified_entries

    member = membership_in(identity or folder / "identity")
    for line in log_lines(verified_entries(folder, member.site, member.authority_certificate, head), full):
        say(line)


def _conclude(record: "Record", out: Path) -> None:
    from hanse.cli.summaries import run_summary

    say("", *run_summary(record, out))
    if record.failure is not None:
        raise HanseError(record.failure)
