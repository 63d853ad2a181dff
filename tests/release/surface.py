"""The public surface, a line for each fact. Run this module to record what has been added to it."""

import dataclasses
import enum
import importlib
import inspect
import json
from pathlib import Path

import typer.main

import dagy
from dagy.cli.app import build_app
from dagy.nodes import node_registry
from dagy.runs.views import NodeRecord
from dagy.sdk.flows import Flow
from dagy.sdk.options import FlowOptions, NodeOptions
from dagy.sdk.refs import Ref
from dagy.sdk.tasks import Task
from dagy.server.app import Api

RECORD = Path(__file__).with_name("surface.json")
MODULES = ("dagy", "dagy.nodes", "dagy.testing", "dagy.workflow")
# What the public calls return, where that is not itself exported.
RETURNED = {Task: "map options", Flow: "map options spec", Ref: "port", NodeRecord: None}
REGISTRY = (
    "register get create_instance list_all list_by_category search sync_from_subclasses discover_package "
    "discover_builtin"
)


def signature(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f" at {position}" if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({parameter.name}{place})"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}) is optional"


def members(name, cls, only=None):
    yield name
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in cls)
        return
    if dataclasses.is_dataclass(cls) and only is None:
        yield from signature(name, cls)
    own = {key for base in cls.__mro__ if base.__module__.startswith("dagy") for key in vars(base)}
    for key in only.split() if only else (key for key in own if not key.startswith("_")):
        member = getattr(cls, key)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        yield from signature(f"{name}.{key}", member) if is_method else [f"{name}.{key}"]


def python_surface():
    for module in map(importlib.import_module, MODULES):
        for key in module.__all__:
            name, thing = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(thing):
                yield from members(name, thing)
            else:
                yield from signature(name, thing) if inspect.isfunction(thing) else [name]
    for cls, only in RETURNED.items():
        yield from members(cls.__name__, cls, only)
    yield from members("dagy.nodes.node_registry", type(node_registry), REGISTRY)
    run = dagy.testing.run(dagy.flow(lambda: None, name="empty"))
    yield from (f"dagy.Run.{key}" for key in vars(run) if not key.startswith("_"))
    for key in NodeOptions.__annotations__:
        yield from (f"task option {key}", f"dagy.loop({key})", f"dagy.loop({key}) is optional")
    yield from (f"flow option {key}" for key in FlowOptions.__annotations__)


def command_surface(name, command):
    yield name
    yield from (f"{name} {flag}" for param in command.params for flag in (*param.opts, *param.secondary_opts))
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_surface(f"{name} {word}", inner)


def http_surface():
    document = Api().openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield from (f"{route} -> {status}" for status in operation["responses"] if status.startswith("2"))
            yield from (f"{route} {p['in']} {p['name']}" for p in operation.get("parameters", ()))
    for model, schema in document["components"]["schemas"].items():
        yield from (f"{model}.{field}" for field in schema.get("properties", ()))


def node_surface():
    for name in (entry["node_type"] for entry in node_registry.list_all()):
        if (cls := node_registry.get(name)).__module__.startswith("dagy."):
            yield from (f"{name} port {port.id}" for port in cls.connectors())
            yield from (f"{name} setting {field.name}" for field in cls.config_schema())


def surface():
    parts = {
        "python": python_surface(),
        "cli": command_surface("dagy", typer.main.get_command(build_app())),
        "http": http_surface(),
        "nodes": node_surface(),
    }
    return {name: set(facts) for name, facts in parts.items()}


def recorded():
    return {name: set(facts) for name, facts in json.loads(RECORD.read_text()).items()}


if __name__ == "__main__":
    kept = recorded() if RECORD.exists() else {}
    merged = {name: sorted(facts | kept.get(name, set())) for name, facts in surface().items()}
    RECORD.write_text(json.dumps(merged, indent=0) + "\n")
