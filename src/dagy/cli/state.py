"""`dagy state`: look at the values that outlive a flow's runs, and set them by hand."""

from typing import Annotated

import typer

from dagy.cli.arguments import AsJson, StorePlace, existing_store
from dagy.cli.maintenance import Org
from dagy.cli.terminal import Terminal, cell
from dagy.cli.values import brief
from dagy.cli.wording import local_time
from dagy.runs.state import checked_key, describe, existing, value_like
from dagy.store.runs import DEFAULT_ORG
from dagy.store.store import open_store
from dagy.values.text import shortened

Flow = Annotated[str, typer.Argument(metavar="FLOW", help="The flow's name.")]
Key = Annotated[str, typer.Argument(metavar="KEY")]
Environment = Annotated[
    str | None,
    typer.Option("--environment", "--env", "-e", metavar="NAME", show_default="the only one, or default"),
]

state = typer.Typer(
    help="List, get, set and delete the values that outlive a flow's runs.", invoke_without_command=True
)


@state.callback()
def _list_by_default(context: typer.Context, place: StorePlace = None, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_state(place=place, as_json=as_json)


@state.command("list")
def list_state(
    flow: Annotated[str | None, typer.Argument(metavar="FLOW", help="Only this flow's.")] = None,
    environment: Environment = None,
    org: Org = DEFAULT_ORG,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """List the values, with who set each."""
    with Terminal(as_json) as terminal:
        store = existing_store(place)
        rows = store.state.find(org=org, flow=flow, environment=environment) if store else []
        if as_json:
            terminal.document([describe(store, row) for row in rows] if store else [])
        elif not (store and rows):
            terminal.say(
                "No state here. A run that completes keeps what it gave to dagy.state.set or state_set."
            )
        else:
            titles = [cell(title, "bold") for title in ("FLOW", "ENVIRONMENT", "KEY", "SET", "BY", "VALUE")]
            shown = (
                (
                    row.flow,
                    row.environment,
                    row.key,
                    local_time(row.updated_at),
                    row.run or "hand",
                    shortened(brief(store.codec().view(row.value)), 200),
                )
                for row in rows
            )
            terminal.columns([titles, *([cell(text) for text in texts] for texts in shown)])


@state.command("get")
def get_state(
    flow: Flow, key: Key, environment: Environment = None, org: Org = DEFAULT_ORG, place: StorePlace = None
) -> None:
    """Print one value, as JSON."""
    with Terminal() as terminal:
        store = open_store(place)
        terminal.document(
            describe(store, existing(store, checked_key(store, org, environment, flow, key)))["value"]
        )


@state.command("set")
def set_state(
    flow: Flow,
    key: Key,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="JSON or text. In place of a time or a date, ISO text.")
    ],
    environment: Environment = None,
    org: Org = DEFAULT_ORG,
    place: StorePlace = None,
) -> None:
    """Set a value, such as a watermark that is to go back."""
    with Terminal() as terminal:
        store = open_store(place)
        where = checked_key(store, org, environment, flow, key)
        read = value_like(store, where, value)
        store.state.set(where, store.codec().encode(read))
        terminal.say(f"The state '{key}' of '{flow}' in '{where.environment}' is now {brief(read)}.")


@state.command("delete")
def delete_state(
    flow: Flow, key: Key, environment: Environment = None, org: Org = DEFAULT_ORG, place: StorePlace = None
) -> None:
    """Remove a value, so that the next run gets its default."""
    with Terminal() as terminal:
        store = open_store(place)
        where = checked_key(store, org, environment, flow, key)
        existing(store, where)
        store.state.delete(where)
        terminal.say(f"The state '{key}' of '{flow}' in '{where.environment}' is deleted.")
