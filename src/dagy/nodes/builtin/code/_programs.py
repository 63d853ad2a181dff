"""What the shell and container nodes share: their settings and ports, and running one program."""

from __future__ import annotations

import codecs
import os
import re
import signal
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dagy.nodes import (
    ConfigError,
    ConfigFieldType,
    ConnectorDef,
    DataType,
    ExecutionContext,
    ExecutionResult,
    FlowNode,
    NodeConfigField,
    PermanentError,
    inbound,
    outbound,
)
from dagy.nodes.builtin import plain_field
from dagy.nodes.exceptions import NodeError
from dagy.values.jsonform import to_text

if TYPE_CHECKING:
    import asyncio

OUTPUT_LIMIT = 256 << 20
_READS_ARGUMENTS = re.compile(r"\$\{?[1-9@*#]|\bgetopts\b|\bfor\s+\w+\s*(;|\n|do\b)")
_SHELL_SYNTAX = re.compile(r"[;&|#<>()`\\\n]")


class CommandFailed(NodeError):
    """A program ended with an exit code other than 0."""


@dataclass
class Finished:
    stdout: bytes
    stderr: str
    exit_code: int


def program_fields(*, command_required: bool) -> list[NodeConfigField]:
    kind = ConfigFieldType
    about = "A script for sh, or a list: a program and its arguments. It is never templated."
    return [
        plain_field("command", kind.CODE, about, required=command_required),
        plain_field("args", kind.JSON, 'A list of further arguments. A script reads them as "$1", "$2", ...'),
        plain_field("env", kind.JSON, "Environment variables, by name."),
        plain_field("check", kind.BOOLEAN, "Fail unless the exit code is 0.", default=True),
        plain_field("binary", kind.BOOLEAN, "Give stdout as bytes instead of text.", default=False),
    ]


class ProgramNode(FlowNode):
    isolated = True

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return cls.connectors_for({})

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        printed = DataType.BINARY if config.get("binary") is True else DataType.STRING
        return [
            inbound("stdin", "Text or bytes as they are, and any other value as JSON."),
            outbound("stdout", "What the program printed.", printed),
            outbound("stderr", "What it wrote to standard error, which is also logged.", DataType.STRING),
            outbound("exit_code", "0, unless `check` is off.", DataType.NUMBER),
        ]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        known = {name: value for name, value in config.items() if name not in unknown}
        command, args, env = config.get("command"), known.get("args"), known.get("env")
        is_list = isinstance(command, list)
        problems = super().check_config(config, [*unknown, "command"] if is_list else unknown)
        if isinstance(command, list) and not (command and all(type(word) in (str, int) for word in command)):
            problems.append(("command", "'command' as a list must hold a program and its arguments, as text"))
        elif "${{" in str(command):
            problems.append(("command", "'command' is never templated: pass the value in 'args' or 'env'"))
        elif isinstance(command, str) and (args or "args" in unknown) and _with_arguments(command) is None:
            problems.append(("command", "'command' never reads 'args': write \"$1\" or \"$@\" where they go"))
        if args is not None and not isinstance(args, list | tuple):
            problems.append(("args", f"'args' must be a list, not {type(args).__name__}"))
        if env is not None and not (isinstance(env, dict) and all(map(_is_variable, env))):
            problems.append(("env", "'env' must map names of letters, digits and _ to values"))
        return problems

    def words(self, shell: str) -> list[str]:
        """The command with its arguments. A value is always one whole word, which no shell reads as code."""
        command = self.config.get("command") or []
        args = [_word(value, f"args[{index}]") for index, value in enumerate(self.config.get("args") or ())]
        if isinstance(command, str):
            return [shell, "-c", (args and _with_arguments(command)) or command, "sh", *args]
        return [*map(str, command), *args]

    def variables(self) -> dict[str, str]:
        return {name: _word(value, f"env.{name}") for name, value in (self.config.get("env") or {}).items()}

    def result(self, finished: Finished, context: ExecutionContext) -> ExecutionResult:
        if finished.exit_code and self.config["check"]:
            raise failure(finished)
        stdout = finished.stdout if self.config["binary"] else finished.stdout.decode(errors="replace")
        if isinstance(stdout, str) and stdout.encode() != finished.stdout:
            context.log_warning(
                "stdout is not UTF-8, so some bytes were replaced. Set 'binary' to keep them."
            )
        return ExecutionResult.from_success(
            {"stdout": stdout, "stderr": finished.stderr, "exit_code": finished.exit_code}
        )


def _with_arguments(script: str) -> str | None:
    """The script such that it takes arguments. Only a plain command line can have them put at its end."""
    if _READS_ARGUMENTS.search(script):
        return script
    return None if _SHELL_SYNTAX.search(script.strip()) else f'{script.strip()} "$@"'


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def _word(value: Any, place: str) -> str:
    text = "" if value is None else to_text(value)
    if "\0" in text:
        raise ConfigError(f"'{place}' holds a NUL character, which no program can be given. Use 'stdin'.")
    return text


def failure(finished: Finished) -> CommandFailed:
    code = finished.exit_code
    ending = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
    # Whole lines only: a secret that was cut in two would not be masked.
    last_lines = "\n".join(line for line in finished.stderr.strip().splitlines()[-10:] if len(line) < 2000)
    return CommandFailed(f"The command {ending}" + (f": {last_lines}" if last_lines else "."))


async def run_program(
    words: list[str], env: Mapping[str, str], cwd: Path, context: ExecutionContext
) -> Finished:
    import asyncio
    from subprocess import PIPE

    given = context.get_upstream_data("stdin")
    stdin = given if isinstance(given, bytes) else b"" if given is None else to_text(given).encode()
    try:
        # In a group of its own, so that a script's `kill 0` spares the worker.
        process = await asyncio.create_subprocess_exec(
            *words, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=cwd, env={**os.environ, **env}, process_group=0
        )
    except OSError as error:
        raise PermanentError(
            f"'{words[0]}' cannot be started: {error.strerror}. "
            "Check that it is installed and on PATH, and pass large values on 'stdin'."
        ) from None
    assert process.stdin and process.stdout and process.stderr
    try:
        stdout, stderr, _ = await asyncio.gather(
            _read(process.stdout, "stdout"), _read(process.stderr, "stderr"), _write(process.stdin, stdin)
        )
        return Finished(stdout, stderr.decode(errors="replace"), await process.wait())
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process._transport.close()  # type: ignore[attr-defined]  # the only way to close unread pipes


async def _write(stream: asyncio.StreamWriter, data: bytes) -> None:
    with suppress(ConnectionError):  # A program need not read its input.
        stream.write(data)
        await stream.drain()
    stream.close()


async def _read(stream: asyncio.StreamReader, name: str) -> bytes:
    data, decoder = bytearray(), codecs.getincrementaldecoder("utf-8")(errors="replace")
    while chunk := await stream.read(1 << 16):
        data += chunk
        if len(data) > OUTPUT_LIMIT:
            raise PermanentError(
                f"The command wrote more than {OUTPUT_LIMIT >> 20} MiB to {name}. Have it write to a file."
            )
        if name == "stderr":
            sys.stderr.write(decoder.decode(chunk))
    return bytes(data)
