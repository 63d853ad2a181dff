"""Write the generated parts of the manual: python -m tests.generated_docs. With --check, only compare."""

import inspect
import json
import re
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

import typer.main

import dagy
from dagy.cli.app import build_app
from dagy.cli.catalogue import by_category, listed, ports, settings
from dagy.nodes.registry import node_registry
from dagy.spec.files.schema import flow_schema

DOCS = Path(__file__).parents[1] / "docs"
APP = typer.main.get_command(build_app())
MARK = "<!-- `python -m tests.generated_docs` writes the rest. -->"


def escaped(words):
    """Outside code spans, these characters would be read as HTML or as emphasis."""
    parts = re.split(r"(`[^`]*`)", " ".join(words.split()))
    parts[::2] = [re.sub(r"([<*$])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def item(name, about, indent=""):
    return f"{indent}- {name}: {escaped(about)}" if about else f"{indent}- {name}"


def spans(names):
    return ", ".join(f"`{name}`" for name in names)


def node_fields(title, rows, node_type, first_seen):
    """A port or setting that several types share is described under the first of them."""
    lines = []
    for first, run in groupby(rows, lambda row: first_seen.setdefault((title, *row), node_type)):
        if first == node_type:
            lines += [item(f"`{name}` ({kind})", about) for name, kind, about in run]
        else:
            lines.append(f"- As in [`{first}`](#{first}): {spans(row[0] for row in run)}")
    return [f"{title}:", "\n".join(lines)] if rows else []


def nodes():
    first_seen = {}
    for title, entries in by_category(listed([e for e in node_registry.list_all() if e["builtin"]])).items():
        yield f"## {title}"
        for entry in entries:
            name = entry["node_type"]
            yield f"### {name}"
            yield escaped(entry["description"] + " It takes inputs under any name." * entry["open_inputs"])
            yield from node_fields("Inputs", ports(entry, "inbound"), name, first_seen)
            yield from node_fields("Outputs", ports(entry, "outbound"), name, first_seen)
            yield from node_fields("Settings", settings(entry), name, first_seen)


def all_commands(command=APP, name="dagy"):
    for word, inner in command.commands.items():
        if hasattr(inner, "commands"):
            yield from all_commands(inner, f"{name} {word}")
        else:
            yield f"{name} {word}", inner


def option(parameter):
    """Its spelling and its help."""
    spelling = parameter.get_help_record(typer.Context(APP))[0]
    default = f" Default: {parameter.default}." if parameter.default else ""
    return f"`{spelling}`", (parameter.help or "") + default


def commands():
    found = dict(all_commands())
    options = {name: [p for p in each.params if p.opts[0].startswith("-")] for name, each in found.items()}
    uses = Counter(option(parameter) for parameters in options.values() for parameter in parameters)
    lines = []
    for name, command in found.items():
        arguments = [(p, p.metavar or p.name.upper()) for p in command.params if p not in options[name]]
        usage = [word if p.required else f"[{word}]" for p, word in arguments]
        usage += [p.opts[0] if p.required else f"[{p.opts[0]}]" for p in options[name] if uses[option(p)] > 1]
        lines.append(item(f"**{name}**" + (f" `{' '.join(usage)}`" if usage else ""), command.help))
        lines += [item(*option(p), indent="  ") for p in options[name] if uses[option(p)] == 1]
    yield from ("## Commands", "\n".join(lines), "These options are shared:")
    yield "\n".join(item(*each) for each, count in uses.items() if count > 1)


def call(name, function):
    """Without annotations, which an editor shows."""
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def functions(owner, names, prefix=""):
    """The async form of a function, such as `arun`, stands with it."""
    lines = []
    for name in names:
        function = getattr(owner, name)
        if inspect.isfunction(function) and not (name.startswith("a") and name[1:] in names):
            twin = f" Async: `a{name}`." if f"a{name}" in names else ""
            lines.append(item(call(prefix + name, function), (inspect.getdoc(function) or "") + twin))
    return "\n".join(lines)


def api():
    yield "## Functions"
    modules = (dagy, dagy.state, dagy.testing)
    yield "\n".join(functions(module, module.__all__, f"{module.__name__}.") for module in modules)
    for cls, is_made_by_users in ((dagy.Limit, True), (dagy.Worker, True), (dagy.Handle, False)):
        yield from described(cls, is_made_by_users)
    yield from described(dagy.AsyncClient, True)
    yield "`dagy.Client` is the same for code that is not async."
    yield "## Errors"
    classes = {name: getattr(dagy, name) for name in dagy.__all__ if inspect.isclass(getattr(dagy, name))}
    yield "\n".join(item(f"`dagy.{n}`", c.__doc__) for n, c in classes.items() if issubclass(c, Exception))


def described(cls, is_made_by_users):
    yield f"## {cls.__name__}"
    making = call(f"dagy.{cls.__name__}", cls) if is_made_by_users else ""
    yield f"{making} {escaped(cls.__doc__ or '')}".strip()
    if methods := functions(cls, [name for name in vars(cls) if not name.startswith("_")]):
        yield methods


def pages():
    """What each generated file should hold. Above its mark, a page is written by hand."""
    for name, blocks in (("api", api), ("cli", commands), ("nodes", nodes)):
        page = DOCS / "reference" / f"{name}.md"
        opening = page.read_text(encoding="utf-8").partition(MARK)[0]
        yield page, opening + "\n\n".join([MARK, *blocks()]) + "\n"
    yield DOCS / "flow.schema.json", json.dumps(flow_schema(), indent=2) + "\n"


if __name__ == "__main__":
    stale = {page: text for page, text in pages() if page.read_text(encoding="utf-8") != text}
    if stale and "--check" in sys.argv:
        sys.exit(f"Stale: {', '.join(page.name for page in stale)}. Run: python -m tests.generated_docs")
    for page, text in stale.items():
        page.write_text(text, encoding="utf-8")
