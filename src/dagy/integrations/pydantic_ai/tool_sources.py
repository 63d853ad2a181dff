"""What a tool is made of, and what its result may rest on besides its arguments and its own code."""

from __future__ import annotations

import dis
import inspect
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType
from typing import Any, Final

from pydantic_ai import FunctionToolset, RunContext
from pydantic_ai.toolsets.function import FunctionToolsetTool

from dagy.fingerprints.code import Fingerprints
from dagy.fingerprints.slices import Slice
from dagy.fingerprints.uses import is_credential
from dagy.integrations.pydantic_ai import identities
from dagy.values.codec import UnstorableValue, pack

_SCRIPTS: Final = (".py", ".js", ".mjs", ".ts", ".sh")
_OF_A_CONTEXT: Final = frozenset({"prompt", "messages", "metadata"})
_SUSPENDS: Final = frozenset({"SEND", "YIELD_VALUE"})


def source_of(toolset: Any, tool: Any) -> tuple[Any, bool]:
    """The function that is or makes a tool, if it is here, and whether it may look at the run's context."""
    if isinstance(toolset, FunctionToolset) and isinstance(tool, FunctionToolsetTool):
        source = toolset.tools[tool.original_name or tool.tool_def.name]
        return source.function, source.takes_ctx
    return getattr(toolset, "toolset_func", None), True


def seen_of(ctx: RunContext[Any], function: Any) -> list[Any]:
    """What of its context a tool's result may rest on."""
    names: Collection[str] = () if function is None else _OF_A_CONTEXT
    if (code := _code_of(function)) is not None:
        names = _read_of_argument(code, int(inspect.ismethod(function)))
    return [
        None if ctx.deps is None else _of_object(ctx.deps),
        ctx.prompt if "prompt" in names else None,
        identities.conversation(ctx.messages) if "messages" in names else None,
        ctx.metadata if "metadata" in names else None,
    ]


def behind_call(ctx: RunContext[Any], name: str) -> tuple[list[Any], str]:
    """The functions that may be the tool which the model knows by this name, and what they see of the run."""
    toolsets: list[Any] = []
    for toolset in ctx.agent.toolsets if ctx.agent else ():
        toolset.apply(toolsets.append)
    tools = [tool for each in toolsets if isinstance(each, FunctionToolset) for tool in each.tools.values()]
    named = [tool for tool in tools if tool.name == name] or [
        tool
        for tool in tools
        if name.endswith(f"_{tool.name}")  # under a prefix
    ]
    seen = [seen_of(ctx, tool.function) for tool in named if tool.takes_ctx] if named else seen_of(ctx, None)
    return [tool.function for tool in named], identities.digest(seen)


def is_live(value: Any) -> bool:
    """Whether it is more than data, such as a client."""
    with suppress(UnstorableValue):
        return not pack(value)
    return True


def awaits(function: Any) -> bool:
    """Whether it may use connections, which belong to one event loop."""
    if (code := getattr(function, "__code__", None)) is not None:
        return inspect.iscoroutinefunction(function) and _suspends(code)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


@lru_cache(maxsize=1024)
def _suspends(code: CodeType) -> bool:
    return any(step.opname in _SUSPENDS for step in dis.get_instructions(code))


def _code_of(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


@lru_cache(maxsize=1024)
def _read_of_argument(code: CodeType, place: int) -> frozenset[str]:
    """The attributes that a function reads of it. All of them, if it hands the argument on."""
    if place >= code.co_argcount or (name := code.co_varnames[place]) in code.co_cellvars:
        return _OF_A_CONTEXT
    read = set()
    for step, following in pairwise(dis.get_instructions(code)):
        loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)  # 3.13 loads two at once
        if "LOAD_FAST" in step.opname and name in loaded:
            if name in loaded[:-1] or following.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                return _OF_A_CONTEXT
            read.add(following.argval)
    return frozenset(read)


def _of_object(value: Any) -> str:
    """Data counts by its value, and a live object as it does in any task's closure."""
    with suppress(UnstorableValue):
        return identities.digest(pack(value))
    return identities.digest(Fingerprints().of(partial(_holding, value)).digest)


def _holding(value: Any) -> None:
    pass


def of_server(toolset: Any, secrets: Collection[str]) -> str:
    """An MCP server's address or command, its settings, and its code as far as that is here."""
    transport = _transport_of(toolset)
    words = [getattr(transport, "command", ""), *getattr(transport, "args", ())]
    env = getattr(transport, "env", None) or {}
    if env.keys() >= os.environ.keys():  # what is only passed on differs from one shell to the next
        env = dict(env.items() - os.environ.items())
    settings = [*_without_credentials(env), *_without_credentials(getattr(transport, "headers", {}))]
    said = [str(getattr(transport, "url", "")), os.path.basename(words[0]), *words[1:], *settings]
    for secret in sorted(secrets, key=len, reverse=True):  # a new key is no reason to call a tool again
        said = [text.replace(secret, "") for text in said]
    return identities.digest(said, list(_code_named(words, getattr(transport, "cwd", None) or "")))


async def served_here(toolset: Any, name: str) -> Any:
    """The function behind a tool of an MCP server that is in this process."""
    server = getattr(_transport_of(toolset), "server", None)
    tools: Any = getattr(server, "_tool_manager", server)  # the mcp package's, or FastMCP's
    tool = tools.get_tool(name) if hasattr(tools, "get_tool") else None
    return getattr(await tool if inspect.isawaitable(tool) else tool, "fn", None)


def _transport_of(toolset: Any) -> Any:
    return getattr(getattr(toolset, "client", None), "transport", None)


def _without_credentials(settings: Mapping[str, str]) -> Iterator[str]:
    for name, value in sorted(settings.items()):
        is_key = name.lower() in ("authorization", "cookie") or is_credential(name.replace("-", "_"), value)
        yield name if is_key else f"{name}={value}"


def _code_named(words: list[str], folder: str) -> Iterator[bytes]:
    """The scripts of a command, with what the Python ones import of the user's."""
    folder = os.path.abspath(folder)
    for before, word in pairwise(["", *words]):
        module = Slice([folder]).module_named(word) if before == "-m" else None
        file = Path(folder, module or word)
        if file.name == "__init__.py" and module:
            file = file.with_name("__main__.py")
        if file.suffix in _SCRIPTS and os.path.isfile(file):
            yield file.read_bytes()
            if file.suffix == ".py":
                yield Fingerprints().of_source(str(file), (), [str(file.parent), folder]).digest
