"""The `gridsoak` command: parse, call, print. Each verb imports what it needs, so that --help is quick."""

import gc
import sys
from typing import Annotated

import typer

from orchestrator.cli import catalogue, driving, export, findings, labs, watching
from orchestrator.cli.streams import forgive_closed_streams
from orchestrator.cli.typed import TakesACommand
from orchestrator.model.errors import ExitCode, GridsoakError
from orchestrator.model.release import VERSION

# These verbs end before much garbage can pile up.
_SOON_DONE = frozenset({"report", "table", "compare", "outliers", "export", "logs"})

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
lab_app = typer.Typer(no_args_is_help=True, help="Prepare the hosts of a lab.\n\nExample: gridsoak lab setup lab.yaml")

for verb in (
    *(labs.init, labs.devices, labs.plan, driving.run, driving.resume, driving.rerun, driving.extend),
    watching.void,
    *(labs.cordon, labs.uncordon),
    *(watching.status, watching.wait, watching.logs, watching.stop, findings.report, findings.table, findings.outliers),
    findings.compare,
    findings.trend,
    catalogue.runs,
    export.export,
    labs.schema,
):
    app.command(cls=TakesACommand if verb in (driving.run, labs.plan) else None)(verb)
lab_app.command()(labs.setup)
app.add_typer(lab_app, name="lab")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gridsoak {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Sweep firmware x board x grid size over a lab of accelerators, and survive the hangs.

    Example: gridsoak init quickstart && gridsoak run quickstart.yaml
    """


def main() -> None:
    forgive_closed_streams()
    # A large run is millions of objects that all stay, and scanning them for garbage took a third of the time.
    gc.set_threshold(2_000_000 if _SOON_DONE.intersection(sys.argv[1:2]) else 200_000, 50)
    try:
        app(prog_name="gridsoak")
    except GridsoakError as error:
        print(f"gridsoak: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)
    except Exception:  # Python's own exit code would read as a finding
        sys.excepthook(*sys.exc_info())
        sys.exit(ExitCode.INCOMPLETE)
    finally:
        gc.freeze()  # otherwise Python would scan all objects several times as it exits
