"""Run a shell script or a program on the machine that the attempt runs on."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

from dagy.nodes import (
    ConfigError,
    ConfigFieldType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
)
from dagy.nodes.builtin import official, plain_field
from dagy.nodes.builtin.code._programs import ProgramNode, program_fields, run_program


class ShellCommand(ProgramNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = (
            "Runs a shell script or a program. Values reach it as arguments, environment or standard input."
        )
        category = NodeCategory.CUSTOM_CODE
        return official("shell_command", "Shell command", about, category, "terminal", "bash", "sh", "script")

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        cwd = plain_field("cwd", ConfigFieldType.STRING, "The folder to run in; the flow's own if left out.")
        return [*program_fields(command_required=True), cwd]

    def __init__(self, config: Mapping[str, Any] | None = None, instance_id: str | None = None) -> None:
        super().__init__(config, instance_id)
        if isinstance(self.config.get("cwd"), PathLike):  # a `path` parameter
            self.config["cwd"] = str(self.config["cwd"])

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        cwd = context.resolve_path(self.config.get("cwd") or ".")
        if not cwd.is_dir():
            raise ConfigError(f"The command is to run in {cwd}, which is not a folder here. Set 'cwd'.")
        finished = await run_program(self.words("/bin/sh"), self.variables(), cwd, context)
        return self.result(finished, context)
