"""The `tailwise` command."""

import io
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

import tailwise
from tailwise.cli.flags import COMMANDS
from tailwise.cli.printing import show_warning
from tailwise.errors import TailwiseError, inert

INTERRUPTED = 130  # how typer ends on Ctrl-C
COMMAND_MODULES = ("curating", "own_columns", "results", "training", "upkeep")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tailwise {tailwise.__version__}")
        raise typer.Exit


def about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Decide what a vision-language model sees in each epoch.

    An option left out keeps the value that the pool has recorded.
    """


def application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(epilog="Example: tailwise curate 'shards/{000..099}.tar'")(about)
    for module in COMMAND_MODULES:
        import_module(f"tailwise.cli.{module}")
    for command in COMMANDS:
        command.add_to(app, is_chosen=command.name in arguments[:2])
    return app


def main() -> None:
    warnings.showwarning = show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # under an ASCII locale, "é" is shown as \xe9
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(sys.argv[1:])(prog_name="tailwise")
    except TailwiseError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    except OSError as error:
        remedy = "Mend that and rerun the command; finished work is kept."
        print(f"{inert(str(error))}. {remedy}", file=sys.stderr)
        sys.exit(2)
