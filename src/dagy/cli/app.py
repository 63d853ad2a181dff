"""Put the commands together. Each imports what is heavy only when it runs."""

import io
import sys
from typing import Annotated

import typer

import dagy
from dagy.cli import (
    authoring,
    backfill,
    catalogue,
    history,
    limits,
    maintenance,
    queueing,
    running,
    serving,
    state,
)
from dagy.cli.terminal import Terminal


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dagy {dagy.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Durable, typed workflows for data and LLM work. Start with `dagy init`.

    Exit codes: 0 completed, 1 failed, 2 invalid flow or usage, 3 waiting, 130 cancelled.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in (
        *(authoring.init, authoring.validate, authoring.plan, authoring.graph, authoring.export),
        *(running.run, running.rerun, running.resume, running.signal, running.send, running.cancel),
        *(
            history.runs,
            history.show,
            history.logs,
            limits.limits,
            backfill.backfill,
            catalogue.nodes,
            maintenance.prune,
        ),
        *(queueing.start, queueing.events),
    ):
        app.command()(command)
    app.add_typer(maintenance.secret, name="secret")
    app.add_typer(state.state, name="state")
    serving.register(app)
    return app


def run_command() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="dagy")
    except dagy.DagyError as error:
        sys.exit(Terminal().refuse(error))
    except SystemExit as stop:
        # Typer has said what is wrong with the command line, and exits while handling that error.
        if (message := getattr(stop.__context__, "format_message", None)) and "--json" in sys.argv[1:]:
            Terminal().refusal_document("UsageError", message())
        raise
