"""The commands that look after a store: its secrets, and its size."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from dagy.cli.arguments import AsJson, StorePlace, existing_store, seconds_in
from dagy.cli.terminal import Terminal, cell
from dagy.cli.wording import counted, local_time
from dagy.errors import DagyError
from dagy.spec.problems import suggest
from dagy.store.prune import Pruned
from dagy.store.prune import prune as prune_store
from dagy.store.runs import DEFAULT_ORG
from dagy.store.store import open_store
from dagy.store.tables.secrets import from_environment
from dagy.values.text import decode_text

_LARGEST_SECRET = 1 << 20

SecretName = Annotated[str, typer.Argument(metavar="NAME", help="As in ${{ secrets.NAME }}.")]
Org = Annotated[str, typer.Option("--org", metavar="ORG", help="The organisation, on a server's store.")]

secret = typer.Typer(help="Set, list and delete encrypted secrets.", no_args_is_help=True)


@secret.command("set", context_settings={"allow_extra_args": True})
def set_secret(
    context: typer.Context, name: SecretName, org: Org = DEFAULT_ORG, place: StorePlace = None
) -> None:
    """Store a secret, from a hidden prompt or standard input."""
    with Terminal() as terminal:
        if context.args or "=" in name:
            raise DagyError(
                "A secret is not given as an argument, which the shell's history and the process list show. "
                "Give only its name, then type the value or pipe it in."
            )
        value = _read_secret(name)
        open_store(place).secrets.set(org, name, value)
        terminal.say(f"Secret {name} is set. A flow reads it as ${{{{ secrets.{name} }}}}.")


def _read_secret(name: str) -> str:
    if sys.stdin.isatty():
        return str(typer.prompt(f"Value of {name}", hide_input=True, err=True))
    data = sys.stdin.buffer.read(_LARGEST_SECRET + 1)
    if len(data) > _LARGEST_SECRET:
        raise DagyError("A secret may be at most 1 MiB. Store the credential alone.")
    try:
        return decode_text(data).removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise DagyError("A secret is UTF-8 text. Encode other data first, with base64 for example.") from None


@secret.command("list")
def list_secrets(org: Org = DEFAULT_ORG, place: StorePlace = None, as_json: AsJson = False) -> None:
    """List the secrets' names. Values are never shown."""
    with Terminal(as_json) as terminal:
        store = existing_store(place)
        stored = store.secrets.names(org) if store else {}
        names = sorted({*stored, *from_environment()})
        if as_json:
            terminal.document(
                [{"name": n, "source": "store" if n in stored else "environment"} for n in names]
            )
        elif not names:
            terminal.say("No secrets here. `dagy secret set NAME` stores one.")
        else:
            origins = (
                f"set {local_time(stored[n])}" if n in stored else f"from DAGY_SECRET_{n}" for n in names
            )
            terminal.columns(
                [[cell(n), cell(origin, "dim")] for n, origin in zip(names, origins, strict=True)]
            )


@secret.command("delete")
def delete_secret(name: SecretName, org: Org = DEFAULT_ORG, place: StorePlace = None) -> None:
    """Remove a secret from the store."""
    with Terminal() as terminal:
        store = existing_store(place)
        stored = store.secrets.names(org) if store else {}
        if store is None or name not in stored:
            fix = suggest(name, stored, "`dagy secret list` shows the names.")
            raise DagyError(f"This store has no secret '{name}'. {fix}")
        store.secrets.delete(org, name)
        terminal.say(f"Secret {name} is deleted.")


def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90m, 12h, 30d or 4w.")] = "30d",
    failed: Annotated[
        bool, typer.Option("--failed", help="Failed and cancelled runs too, though they could be resumed.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would go.")] = False,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Remove old completed runs, cached results and deployed versions."""
    from dagy.runs.deployments.pruning import prune_deployments

    with Terminal(as_json) as terminal:
        seconds, store = seconds_in(older_than, "--older-than"), existing_store(place)
        # First, so that a dry run counts what a real one removes.
        versions = prune_deployments(store, seconds, dry_run=dry_run) if store else 0
        pruned = prune_store(store, seconds, failed=failed, dry_run=dry_run) if store else Pruned(0, 0, 0, 0)
        if as_json:
            terminal.document(asdict(pruned) | {"deployments": versions})
        elif pruned == Pruned(0, 0, 0, 0) and not versions:
            terminal.say(f"Nothing that can be removed is older than {older_than}.")
        else:
            from rich.filesize import decimal

            terminal.say(
                f"{'Would remove' if dry_run else 'Removed'} {counted(pruned.runs, 'run')}, "
                f"{counted(versions, 'deployed version')}, "
                f"{counted(pruned.cached_results, 'cached result')} and "
                f"{counted(pruned.blobs, 'stored value')} ({decimal(pruned.blob_bytes)})."
            )
