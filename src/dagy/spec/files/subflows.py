"""Read the files that sub-flow nodes name, and refuse a flow that includes itself or is too large."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from dagy.spec.limits import MAX_NODES, MAX_SCOPE_DEPTH
from dagy.spec.literals import OPEN, unwrap
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.problems import InvalidFlow, KeyPath, Problem, line_of, short_path


def attach_subflows(spec: FlowSpec) -> list[Problem]:
    """Fill in `flow` wherever a node's `config.path` can be read. Raises InvalidFlow past a limit."""
    loader = _Loader(spec)
    loader.visit(spec.nodes, spec, ("nodes",), "", 0)
    return loader.problems


class _Loader:
    def __init__(self, root: FlowSpec) -> None:
        self.problems: list[Problem] = []
        self._root = root
        self._count = 0
        self._open = [root.file.resolve()] if root.file else []
        self._read: dict[Path, FlowSpec | None] = {}
        self._counts: dict[tuple[int, int], int] = {}  # by flow and depth: one flow may be included often

    def visit(self, nodes: dict[str, NodeSpec], home: FlowSpec, keys: KeyPath, path: str, depth: int) -> None:
        """`home` is the flow whose file holds these nodes, at `keys`."""
        if depth > MAX_SCOPE_DEPTH:
            raise self._refusal(f"loops and sub-flows nest deeper than the limit of {MAX_SCOPE_DEPTH}")
        self._add(len(nodes))
        for node_id, node in nodes.items():
            if node.type == "subflow" and "path" in node.config:
                self._include(node, home, (*keys, node_id, "config", "path"), path + node_id, depth)
            elif node.flow is not None:
                self._enter(node.flow, home, (*keys, node_id, "flow", "nodes"), path + node_id, depth)
            elif node.nodes:
                self.visit(node.nodes, home, (*keys, node_id, "nodes"), f"{path}{node_id}/", depth + 1)

    def _enter(self, flow: FlowSpec, home: FlowSpec, keys: KeyPath, path: str, depth: int) -> None:
        if (id(flow), depth) in self._counts:
            self._add(self._counts[id(flow), depth])
            return
        before = self._count
        self.visit(flow.nodes, home, keys, f"{path}/", depth + 1)
        self._counts[id(flow), depth] = self._count - before

    def _include(self, node: NodeSpec, home: FlowSpec, keys: KeyPath, path: str, depth: int) -> None:
        def report(code: str, cause: str, fix: str) -> None:
            self.problems.append(Problem(code, cause, fix, path, None, home.file, line_of(home.lines, keys)))

        written = unwrap(node.config["path"])
        if not isinstance(written, str | Path) or OPEN in str(written) or "\0" in str(written):
            report("bad-config", "a sub-flow's path must be plain text", "Write the file's name itself.")
            return
        file = Path(os.path.realpath(home.folder / written))
        if file in self._open:
            circle = " -> ".join(link.name for link in (*self._open[self._open.index(file) :], file))
            report("subflow-cycle", f"the flow includes itself: {circle}", "Use a loop to repeat work.")
            return
        if node.flow is None:
            if not os.path.isfile(file):
                fix = "Write the path from the folder of the flow that names it."
                report("missing-file", f"there is no flow file {short_path(file)}", fix)
                return
            node.flow = self._load(file, path)
        if node.flow is not None:
            self._open.append(file)
            self._enter(node.flow, node.flow, ("nodes",), path, depth)
            self._open.pop()

    def _load(self, file: Path, path: str) -> FlowSpec | None:
        from dagy.spec.files.reading import read_path

        if file not in self._read:
            reading = read_path(file)
            self._read[file] = None if reading.errors else reading.spec
            self.problems += [
                replace(problem, node=f"{path}/{problem.node}" if problem.node else path)
                for problem in reading.problems
            ]
        return self._read[file]

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > MAX_NODES:
            raise self._refusal(f"the flow has more nodes than the limit of {MAX_NODES:,}")

    def _refusal(self, cause: str) -> InvalidFlow:
        fix = "Use `for_each` for repeated work, or split the flow."
        return InvalidFlow([Problem("limit", cause, fix, file=self._root.file)])
