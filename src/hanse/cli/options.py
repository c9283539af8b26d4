"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
InvitationFile = Annotated[Path, typer.Argument(metavar="INVITATION", help="The site's file from the coordinator.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Change a setting. May be repeated.")
]
RunFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the model, result and report.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many processes share the sites.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the sites on.")]
IdentityFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the keys are kept, if not in 'identity' under --out.")
]
Addresses = Annotated[
    list[str] | None,
    typer.Option("--address", metavar="NAME[:PORT]", help="By which sites reach the coordinator. May be repeated."),
]
Sheet = Annotated[str | None, typer.Option(help="The sheet, if several could hold the table.")]
DecimalMark = Annotated[str | None, typer.Option(help="The decimal mark, if the file leaves it unclear.")]
Encoding = Annotated[str | None, typer.Option(help="The encoding, if it is not UTF-8.")]
