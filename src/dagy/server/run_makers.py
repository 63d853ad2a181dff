"""Draft the runs of a flow that the server holds as data. What needs its code is asked of an inspector."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dagy.runs.deployments.programs import Program
from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.project_files import OTHER_ORGS_FOLDER
from dagy.server.errors import Refusal, refusing_params
from dagy.server.inspector.pool import Inspectors
from dagy.server.models.runs import RerunStep
from dagy.spec.literals import write_data
from dagy.store.run_meta import RunMeta
from dagy.store.runs import RunRow


@dataclass(kw_only=True)
class ServedRunMaker(RunMaker):
    program: Program
    folder: Path  # the organisation's, where relative paths start
    inspectors: Inspectors

    def encode(self, params: Mapping[str, Any], kept: Mapping[str, bytes]) -> dict[str, bytes]:
        if self.program.has_python_params:
            return _values(self._ask("bind", params, kept=list(kept)))
        with refusing_params():
            return super().encode(self._placed(params), kept)

    def rerun(
        self, earlier: RunRow, params: Mapping[str, Any], *, listed: bool, **options: Any
    ) -> tuple[Draft, list[RerunStep]]:
        """With `listed`, also what it would reuse and run. The options are those of `draft_rerun`."""
        found = self._ask("rerun", params, run_id=earlier.id, listed=listed, options=options)
        meta = RunMeta.from_json(found["meta"])
        run = RunRow(found["id"], self.spec.name, _values(found["params"]), self.org, earlier.id, meta)
        return Draft(run, self.definition), list(map(RerunStep.model_validate, found["steps"]))

    def confine_paths(self, params: Mapping[str, Any]) -> None:
        """For callers who may not run code: a `path` parameter could hand them any file, the key included."""
        folder = self.folder.resolve()
        for name, value in self._paths(params).items():
            path = Path(os.path.realpath(os.path.abspath(value)))
            parts = path.relative_to(folder).parts if path.is_relative_to(folder) else ("..",)
            is_private = any(part.startswith(".") or part.lower() == OTHER_ORGS_FOLDER for part in parts)
            if is_private or path.is_relative_to(self.store.folder.resolve()):
                message = f"Parameter '{name}' must be a path inside the served folder, and not a hidden one."
                raise Refusal(403, message, field=f"params.{name}")

    def _paths(self, params: Mapping[str, Any]) -> dict[str, str]:
        return {
            name: os.path.join(self.folder, os.path.expanduser(value))
            for name, param in self.spec.params.items()
            if param.type == "path"
            and isinstance(value := params.get(name), str | Path)
            and "\0" not in str(value)
        }

    def _placed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {**params, **self._paths(params)}

    def _ask(self, question: str, params: Mapping[str, Any], **arguments: Any) -> Any:
        program, given = self.program.model_dump(mode="json"), write_data(self._placed(params))
        return self.inspectors.ask(
            self.org,
            question,
            snapshot=self.program.origin.snapshot,
            program=program,
            given=given,
            **arguments,
        )


def _values(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {name: base64.b64decode(text) for name, text in texts.items()}
