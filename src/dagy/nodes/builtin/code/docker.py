"""Run a container to its end through the docker (or podman) program."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dagy.nodes import (
    ConfigFieldType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
    PermanentError,
    SelectOption,
)
from dagy.nodes.builtin import official, plain_field
from dagy.nodes.builtin.code._programs import ProgramNode, failure, program_fields, run_program
from dagy.nodes.cleanup import if_killed

_ENGINE_FAILED = 125
_IMAGE = re.compile(r"\w[\w./:@+-]*")
_STEERS_THE_CLIENT = re.compile(
    r"PATH|HOME|TMPDIR|GODEBUG|(DOCKER|CONTAINERS?|PODMAN|REGISTRY|XDG|LD|DYLD|SSH|SSL)_.*|.*_PROXY",
    re.IGNORECASE,
)
_PASSED_ON = ("workdir", "user", "network", "memory", "cpus")


class DockerContainer(ProgramNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Runs a container to its end, and removes it. A timeout or a cancel stops the container."
        category = NodeCategory.CUSTOM_CODE
        return official(
            "docker_container", "Docker container", about, category, "container", "podman", "image"
        )

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        kind = ConfigFieldType
        engines = [SelectOption("Docker", "docker"), SelectOption("Podman", "podman")]
        return [
            plain_field("image", kind.STRING, "Such as alpine:3.20.", required=True),
            *program_fields(command_required=False),
            plain_field("volumes", kind.JSON, "A list of SOURCE:TARGET[:ro]. ./data is beside the flow."),
            plain_field("workdir", kind.STRING, "The folder to run in, inside the container."),
            plain_field("user", kind.STRING, "Who to run as, such as 1000:1000."),
            plain_field("network", kind.STRING, "The network to join, or none."),
            plain_field("memory", kind.STRING, "A memory limit, such as 512m."),
            plain_field("cpus", kind.NUMBER, "How many cores it may use."),
            plain_field("engine", kind.SELECT, "The program to call.", default="docker", options=engines),
        ]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        problems = super().check_config(config, unknown)
        image, volumes = (None if name in unknown else config.get(name) for name in ("image", "volumes"))
        if image and isinstance(image, str) and not _IMAGE.fullmatch(image):
            problems.append(("image", "'image' must be an image's name, such as alpine:3.20"))
        if volumes is not None and not (
            isinstance(volumes, list) and all(isinstance(volume, str) and ":" in volume for volume in volumes)
        ):
            problems.append(("volumes", "'volumes' must be a list of SOURCE:TARGET, such as ./data:/data"))
        return problems

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        engine = shutil.which(self.config["engine"])
        if engine is None:
            raise PermanentError(
                f"'{self.config['engine']}' is not on PATH. Install it where this node runs."
            )
        name = f"dagy-{uuid.uuid4().hex}"
        options = [f"--{key}={self.config[key]}" for key in _PASSED_ON if self.config.get(key)]
        options += [f"--volume={_volume(volume, context)}" for volume in self.config.get("volumes") or ()]
        # Any user can read a command line, so values go through the client's own environment where they can.
        variables = self.variables()
        hidden = {key: value for key, value in variables.items() if not _STEERS_THE_CLIENT.fullmatch(key)}
        options += [f"--env={key}" if key in hidden else f"--env={key}={variables[key]}" for key in variables]
        run = [engine, "run", "--rm", "--interactive", f"--name={name}", *options, self.config["image"]]
        words = [*run, *self.words("sh")]
        # The container is the engine's child and not ours, so killing the client would leave it running.
        remove = [engine, "rm", "--force", name]
        if self.config["engine"] == "podman":
            remove.insert(2, "--time=0")  # Unlike Docker, it would first wait ten seconds.
        with if_killed(remove):
            finished = None
            try:
                finished = await run_program(words, hidden, Path.cwd(), context)
            finally:
                if finished is None or finished.exit_code < 0:
                    await run_program(remove, {}, Path.cwd(), ExecutionContext())
        if finished.exit_code == _ENGINE_FAILED:
            raise failure(finished)
        return self.result(finished, context)


def _volume(volume: str, context: ExecutionContext) -> str:
    """As in a compose file, a source is a path if it looks like one, and a named volume otherwise."""
    source, _, target = volume.partition(":")
    is_path = source.startswith((".", "~")) or "/" in source
    return f"{context.resolve_path(source).resolve()}:{target}" if is_path else volume
