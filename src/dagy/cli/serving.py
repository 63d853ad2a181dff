"""The commands `serve`, `worker`, `mcp`, `token` and `deploy`."""

import os
from datetime import UTC, datetime
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dagy.cli.arguments import AsJson, FlowPath, StorePlace, loading_flows, seconds_in
from dagy.cli.terminal import Terminal, cell
from dagy.cli.wording import local_time
from dagy.errors import DagyError
from dagy.store.runs import DEFAULT_ORG

if TYPE_CHECKING:
    from dagy.server.access.tokens import Tokens
    from dagy.server.parts import ServerParts

_FILES_SHOWN = 40

OrgOption = Annotated[str, typer.Option("--org", help="The organisation.")]
Folder = Annotated[
    Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help="The folder of flows.")
]
Runners = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, help="Processes that share a folder's runs.", show_default="cores, to 4"
    ),
]
RunsPerRunner = Annotated[int, typer.Option(metavar="N", min=1, help="Runs that one of them drives at once.")]
ShutdownSeconds = Annotated[
    float,
    typer.Option(metavar="N", min=0, help="How long running nodes may go on once it is stopped."),
]


class Role(StrEnum):
    VIEWER = "viewer"
    RUNNER = "runner"
    EDITOR = "editor"
    ADMIN = "admin"


def register(app: typer.Typer) -> None:
    app.command()(serve)
    app.command()(worker)
    app.command()(mcp)
    app.command()(deploy)
    tokens = typer.Typer(help="Create, list and revoke the server's tokens.", no_args_is_help=True)
    tokens.command("create")(create_token)
    tokens.command("list")(list_tokens)
    tokens.command("revoke")(revoke_token)
    app.add_typer(tokens, name="token")


def serve(
    folder: Folder = Path(),
    host: Annotated[str, typer.Option(metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="PORT", min=0, max=65535, help="0 takes a free one.")] = 4000,
    store: StorePlace = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name to answer to. Repeatable.")
    ] = None,
    editor_origin: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Let a FlowGram editor there use /api/task/ with no token."),
    ] = None,
    runners: Runners = None,
    runs_per_runner: RunsPerRunner = 32,
    max_queued: Annotated[
        int, typer.Option(metavar="N", min=1, help="Queued runs of an organisation before 429.")
    ] = 10_000,
    shutdown_seconds: ShutdownSeconds = 10,
) -> None:
    """Serve a folder's flows: the HTTP API, their triggers and the designer."""
    from dagy.server import serving
    from dagy.server.settings import Settings, host_name, origin_of

    chosen: dict[str, Any] = {"runners": runners} if runners else {}
    settings = Settings(
        folder.resolve(),
        host,
        port,
        store,
        tuple(map(host_name, allow_host or ())),
        editor_origin and origin_of(editor_origin),
        runs_per_runner=runs_per_runner,
        max_queued=max_queued,
        shutdown_seconds=shutdown_seconds,
        **chosen,
    )
    serving.serve(settings, _announce)


def worker(
    folder: Folder = Path(),
    store: StorePlace = None,
    runners: Runners = None,
    runs_per_runner: RunsPerRunner = 32,
    shutdown_seconds: ShutdownSeconds = 10,
) -> None:
    """Carry on a folder's runs and fire deployed triggers: the server without HTTP."""
    from dagy.server import serving
    from dagy.server.settings import Settings

    chosen: dict[str, Any] = {"runs_per_runner": runs_per_runner} | ({"runners": runners} if runners else {})
    settings = Settings(folder.resolve(), store=store, shutdown_seconds=shutdown_seconds, **chosen)
    message = (
        f"Working on the flows in {settings.folder}\nCtrl-C stops it. Unfinished runs are left for the next."
    )
    serving.work(settings, lambda: typer.echo(message))


def _announce(url: str, server: "ServerParts") -> None:
    from dagy.spec.problems import short_path

    given = os.environ.get("DAGY_TOKEN", "").strip()
    typer.echo(
        f"Serving {server.settings.folder} at {url}\n"
        f"  Designer   {url}/signin?code={server.credentials.link_code}\n"
        f"  API token  in {'DAGY_TOKEN' if given else short_path(server.store.folder / 'token')}\n"
        "Ctrl-C stops the server. Unfinished runs go on when it starts again."
    )


def mcp(folder: Folder = Path(), store: StorePlace = None) -> None:
    """Offer a folder's flows as MCP tools, on standard input and output."""
    if find_spec("mcp") is None:
        raise DagyError("This needs the mcp package. Install it with: pip install 'dagy[mcp]'")
    from dagy.server import mcp_tools
    from dagy.server.settings import Settings

    mcp_tools.serve(Settings(folder.resolve(), store=store))


def deploy(
    flow: FlowPath,
    environment: Annotated[
        str | None, typer.Option("--environment", "--env", "-e", show_default="the flow's, or default")
    ] = None,
    version: Annotated[str | None, typer.Option(show_default="the flow's, or the next number")] = None,
    org: OrgOption = DEFAULT_ORG,
    store: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Freeze a flow and its code as a version. The servers on the store then fire its triggers."""
    from dagy.runs.deployments.versions import Deployments
    from dagy.runs.triggers.unknown_flows import flows_elsewhere, unknown_flows
    from dagy.server.deploying import deploy_file
    from dagy.store.store import open_store

    with Terminal(as_json) as terminal:
        with loading_flows():
            made, is_new = deploy_file(opened := open_store(store), org, flow, environment, version)
        spec = Deployments(opened).program(made.id).spec
        terminal.problems(
            unknown_flows(spec, opened, org) + flows_elsewhere(spec, opened, org, made.environment)
        )
        if as_json:
            terminal.document(made.model_dump(mode="json"))
            return
        verb = "is deployed" if is_new else "was already deployed, and is active"
        terminal.say(f"Version {made.version} of '{made.flow}' {verb} in '{made.environment}'.")
        for title, files in (("Frozen", made.files), ("Read as they are at each run", made.live_files)):
            if files:
                terminal.say(f"{title}:")
                for file in files[:_FILES_SHOWN]:
                    terminal.say((f"  {file}", "dim"))
            if len(files) > _FILES_SHOWN:
                terminal.say(f"  and {len(files) - _FILES_SHOWN:,} more, which --json lists")
        if any(trigger["type"] != "manual" for trigger in made.triggers):
            terminal.say("Its triggers fire while `dagy serve` or `dagy worker` runs on this store.")


def create_token(
    role: Annotated[Role, typer.Option(help="Each role can do all that the earlier ones can.")],
    org: OrgOption = DEFAULT_ORG,
    name: Annotated[str, typer.Option(help="Who or what it is for. Runs record it.")] = "",
    expires_in: Annotated[
        str | None, typer.Option(metavar="AGE", help="Such as 12h or 90d.", show_default="never")
    ] = None,
    store: StorePlace = None,
) -> None:
    """Print a new token. Only its hash is kept."""
    seconds = None if expires_in is None else seconds_in(expires_in, "--expires-in")
    typer.echo(_tokens(store).create(org, role.value, name, seconds).token)


def list_tokens(
    org: Annotated[str | None, typer.Option("--org", help="Only this organisation's.")] = None,
    store: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """List the tokens by id."""
    terminal = Terminal(as_json)
    tokens = _tokens(store).all(org)
    if as_json:
        terminal.document([token.model_dump(mode="json") for token in tokens])
    elif tokens:
        rows = [
            (t.id, t.org, t.role, f"{t.created_at:%Y-%m-%d}", _expiry(t.expires_at), t.name) for t in tokens
        ]
        heads = [cell(head, "bold") for head in ("ID", "ORG", "ROLE", "CREATED", "EXPIRES", "NAME")]
        terminal.columns([heads, *([cell(words) for words in row] for row in rows)])
    else:
        terminal.note("There are no tokens. `dagy token create --role ROLE` makes one.")


def _expiry(moment: datetime | None) -> str:
    if moment is None:
        return "never"
    return "expired" if moment <= datetime.now(UTC) else local_time(moment.timestamp())


def revoke_token(token_id: Annotated[str, typer.Argument(metavar="ID")], store: StorePlace = None) -> None:
    """End a token, and the browser sessions that it opened."""
    if not _tokens(store).revoke(token_id):
        raise DagyError("No token has that id. `dagy token list` shows the ids.")


def _tokens(store: str | None) -> "Tokens":
    from dagy.server.access.tokens import Tokens
    from dagy.store.store import open_store

    return Tokens(open_store(store).tokens)
