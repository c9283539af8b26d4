"""The commands and their options. Each imports what it needs, so that `hanse --help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hanse.cli import doctor, identity, network
from hanse.cli.options import Changes, Cluster, DecimalMark, Encoding, RunFolder, Sheet, StudyFile, Workers
from hanse.cli.terminal import progress, say, use_any_text
from hanse.errors import HanseError
from hanse.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They would print local variables, and so data.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"hanse {VERSION}")
        raise typer.Exit


@app.callback()
def _hanse(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train one model across hospitals. No record leaves its site."""


@app.command()
def demo(out: RunFolder = Path("hanse-demo")) -> None:
    """Find two corrupted sites among five, on real data, with no download."""
    from hanse.simulation.demo import write_demo_study

    study = write_demo_study(out)
    say(
        "Five sites share the Wisconsin breast cancer data. At two of them, the simulation inverts the diagnoses.",
        "That hurts plain averaging. Hanse is not told which two, and must find them.",
        f"The sites' files and the study are in {study.parent}.\n",
    )
    simulate(study, out)


@app.command()
def init(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A file for each site, or one for all.")],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path("study.toml"),
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="Names, for files with no header.")] = None,
    positive: Annotated[str | None, typer.Option(metavar="A,B,...", help="Values of the positive class.")] = None,
    event: Annotated[str | None, typer.Option(metavar="COLUMN", help="For survival: whether it happened.")] = None,
    site_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="In one file: each row's site.")] = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
) -> None:
    """Write a commented study file from the data."""
    from hanse.plan.draft import Wishes, write_draft

    options = {"sheet": sheet, "decimal": decimal, "encoding": encoding}
    wishes = Wishes(target, _items(columns), _items(positive), event, site_column, options)
    with progress() as announce:
        announce("Reading the data")
        doubts = write_draft(files, wishes, out)
    say(f"Wrote {out}.", *(f"  - {doubt}" for doubt in doubts), f"Read it, then run: hanse check {out}")


@app.command()
def check(
    study: StudyFile,
    changes: Changes = None,
    data: Annotated[bool, typer.Option(help="Also read the sites' files and agree on the features.")] = True,
) -> None:
    """Check a study, and show who sees what."""
    from hanse.cli.summaries import check_summary
    from hanse.plan.plan import Plan
    from hanse.simulation.simulate import rehearse
    from hanse.study.study import Study

    plan = Plan(Study.load(study, changes or ()))
    with progress() as announce:
        rehearsal = rehearse(plan, announce) if data else None
    say(*check_summary(plan, rehearsal))


@app.command()
def simulate(
    study: StudyFile, out: RunFolder, changes: Changes = None, workers: Workers = None, cluster: Cluster = None
) -> None:
    """Run a study with all its sites on this machine."""
    import hanse
    from hanse.cli.summaries import run_summary

    with progress() as announce:
        loaded = hanse.Study.load(study, changes or ())
        result = hanse.simulate(loaded, out, progress=announce, workers=workers, cluster=cluster)
    say(*run_summary(result.record, out))


@app.command()
def compare(
    study: StudyFile,
    vary: Annotated[list[str], typer.Option(metavar="TABLE.KEY=A,B", help="Values to compare. May be repeated.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs, the result and the report.")],
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each setting. At most 1,000 runs in all.")] = 3,
    target: Annotated[
        str | None, typer.Option(metavar="[METRIC=]VALUE", help="Count each setting's costs up to this score.")
    ] = None,
    changes: Changes = None,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Simulate several settings and seeds, for one report. Run it again to resume."""
    import hanse
    from hanse.cli.summaries import comparison_summary
    from hanse.simulation.compare_grid import parse_vary

    loaded, values = hanse.Study.load(study, changes or ()), parse_vary(vary)
    with progress() as announce:
        comparison = hanse.compare(
            loaded, values, seeds, out, target=target, progress=announce, workers=workers, cluster=cluster
        )
    say(*comparison_summary(comparison.record, out))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model's folder.")],
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A table with the model's columns, or a folder of images.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The file for the predictions.")],
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column, such as an id.")] = None,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Use this site's own intercept.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the model's own Python code.")] = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
) -> None:
    """Predict for each row of a raw table."""
    from hanse.models.saved import load_model

    with progress() as announce:
        announce("Predicting")
        trained = load_model(model, trust_code=trust_code)
        predictions = trained.predict(data, site, sheet=sheet, decimal=decimal, encoding=encoding)
        predictions.save(out, keep or ())
    say(*predictions.notes, f"Wrote {len(predictions['prediction']):,} predictions to {out}.")


app.add_typer(network.commands)
app.add_typer(doctor.commands)
app.add_typer(identity.commands, name="identity")


def _items(text: str | None) -> list[str]:
    return [item.strip() for item in text.split(",")] if text else []


def main() -> None:
    use_any_text()
    try:
        app(prog_name="hanse")
    except HanseError as error:
        say(f"Error: {error}", stream=sys.stderr)
        sys.exit(error.exit_status)
    except PermissionError as error:
        say(f"Error: {error.filename}: {error.strerror}.", stream=sys.stderr)
        sys.exit(2)
    except MemoryError:
        say("Error: This machine ran out of memory.", stream=sys.stderr)
        sys.exit(1)
