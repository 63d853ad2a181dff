"""Offer an organisation's flows as MCP tools. No tool sends a signal, so no model can answer an approval."""

from __future__ import annotations

import json
import re
import time
from typing import Any, Final

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

import dagy
from dagy.errors import DagyError
from dagy.runs.deployments.programs import masked
from dagy.server.access.tokens import Caller
from dagy.server.errors import Refusal
from dagy.server.models.runs import RunRequest
from dagy.server.parts import ServerParts
from dagy.server.settings import Settings
from dagy.spec.param_schemas import params_schema
from dagy.spec.problems import suggest
from dagy.store.runs import DEFAULT_ORG, RunRow, RunState

_WAIT_SECONDS: Final = 45  # many clients give a call up after 60
_POLL_SECONDS: Final = 0.25
_MOST_OUTPUT_CHARS: Final = 200_000
_GET_RUN: Final = types.Tool(
    name="get_run",
    description="Look up a run that had not ended when its tool answered. Do not call that tool again.",
    input_schema={"type": "object", "properties": {"run_id": {"type": "string"}}, "required": ["run_id"]},
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class FlowTools:
    """What one caller may list and call."""

    def __init__(self, parts: ServerParts, caller: Caller) -> None:
        self._parts, self._caller = parts, caller
        self._server: Server[Any] = Server(
            "dagy", version=dagy.__version__, on_list_tools=self._list, on_call_tool=self._call
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one HTTP request. With no session, each is judged by its own token, on any server."""
        manager = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        offered = await run_in_threadpool(self._offered)
        return types.ListToolsResult(tools=[*(tool for _, tool in offered.values()), _GET_RUN])

    async def _call(self, context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            run = await run_in_threadpool(self._find_or_start, params.name, params.arguments or {})
            deadline = time.monotonic() + _WAIT_SECONDS
            with self._parts.listeners.about(run.id) as listener:
                while (result := await run_in_threadpool(self._result, run, deadline)) is None:
                    await listener.wait(_POLL_SECONDS)
        except DagyError as error:
            # A refusal of arguments repeats each fault with its file, which is of no use to a model.
            said = error.body.message if isinstance(error, Refusal) and error.body.issues else str(error)
            return types.CallToolResult(content=[types.TextContent(text=said)], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=json.dumps(result, ensure_ascii=False))],
            structured_content=result,
            is_error=result["state"] in ("failed", "cancelled"),
        )

    def _offered(self) -> dict[str, tuple[str, types.Tool]]:
        """By the tool's name: the flow's name, and the tool. A file wins over a deployment, as in the API."""
        parts, org = self._parts, self._caller.org
        flows: dict[str, Any] = {}
        for name, flow in parts.flows.all(org).items():
            report = flow.report
            described = [report.outline.get("description"), report.params_schema]
            flows[name] = report.program and masked(described, report.secrets)
        for deployed in parts.store.deployments.find(org=org, active=1):
            if deployed.flow not in flows:
                program = parts.deployments.program(deployed.id)
                described = [program.spec.description, params_schema(program.spec)]
                flows[deployed.flow] = masked(described, program.secrets)
        offered: dict[str, tuple[str, types.Tool]] = {}
        for name in sorted(filter(flows.get, flows), key=lambda name: (_tool_name(name) != name, name)):
            tool = _tool_name(name)
            while tool in offered or tool == _GET_RUN.name:
                tool += "_"
            about, schema = flows[name]
            about = about or f"Run the flow '{name}'."
            offered[tool] = name, types.Tool(name=tool, description=about, input_schema=schema)
        return offered

    def _find_or_start(self, tool: str, arguments: dict[str, Any]) -> RunRow:
        caller, requests = self._caller, self._parts.requests
        if tool == _GET_RUN.name:
            if not isinstance(run_id := arguments.get("run_id"), str) or "\0" in run_id:
                raise DagyError("Give `run_id`, as text.")
            return requests.get(caller.org, run_id)
        if not caller.may("runner"):
            raise DagyError(f"This needs the role runner, and the token has the role {caller.role}.")
        if tool not in (offered := self._offered()):
            raise DagyError(f"There is no tool '{tool[:200]}'. {suggest(tool, offered, 'List the tools.')}")
        try:
            request = RunRequest(params=arguments)
        except ValueError as error:
            raise DagyError(f"The arguments cannot be taken: {error}") from None
        return requests.start(caller, offered[tool][0], request, None)

    def _result(self, run: RunRow, deadline: float) -> dict[str, Any] | None:
        """None while the run is worth waiting for."""
        run, views = self._parts.requests.get(run.org, run.id), self._parts.views
        left = 0 if self._parts.listeners.closing else deadline - time.monotonic()
        if left > 0 and not run.state.ended:
            wakes_in = float("inf") if run.wake_at is None else run.wake_at - time.time()
            if (
                run.state is not RunState.WAITING
                or wakes_in <= 0
                or (wakes_in < left and views.is_sleeping(run))
            ):
                return None
        result: dict[str, Any] = {"run_id": run.id, "state": run.state.value}
        if not run.state.ended:
            waits = views.details(run).waiting
            result["waiting"] = [wait.model_dump(include={"path", "kind", "message"}) for wait in waits]
            result["note"] = f"The run goes on without you. Look it up later with {_GET_RUN.name}."
        elif run.error:
            result["error"] = {key: run.error.get(key) for key in ("type", "message", "node")}
        elif len(json.dumps(outputs := views.document(run).outputs)) <= _MOST_OUTPUT_CHARS:
            result["outputs"] = outputs
        else:
            result["outputs"] = views.details(run).model_dump(mode="json")["outputs"]
            result["note"] = (
                f"The outputs are too large, so these are previews. `dagy show {run.id}` has all."
            )
        return result

    async def serve_standard_input(self) -> None:
        # The runners start in here, where what they print goes to standard error.
        async with stdio_server() as (reading, writing):
            self._parts.start()
            try:
                await self._server.run(reading, writing, self._server.create_initialization_options())
            finally:
                self._parts.stop()


def serve(settings: Settings) -> None:
    """Serve on standard input until it closes. The model has a runner's rights."""
    parts = ServerParts(settings, fires_triggers=False)
    anyio.run(FlowTools(parts, Caller(DEFAULT_ORG, "runner", "MCP client")).serve_standard_input)


def _tool_name(flow: str) -> str:
    """In the letters and the length that model providers take."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", flow)[:60]
