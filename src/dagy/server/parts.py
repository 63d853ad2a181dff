"""The parts of one server, put together."""

import logging
import time

from dagy.errors import DagyError
from dagy.runs.deployments.versions import Deployments
from dagy.runs.submitting import Intake
from dagy.runs.triggers.firing import Clock
from dagy.runs.triggers.followers import Events
from dagy.runs.triggers.schedules import Schedules
from dagy.server.access.tokens import Credentials, Tokens, root_token
from dagy.server.child_process import Message
from dagy.server.flows.catalogue import Catalogue
from dagy.server.flows.files import FlowFiles
from dagy.server.inspector.pool import Inspectors
from dagy.server.monitoring.metrics import Metrics
from dagy.server.monitoring.otlp import wants_tracing
from dagy.server.node_store.opening import open_node_store
from dagy.server.run_requests import RunControl
from dagy.server.run_views.documents import RunViews
from dagy.server.run_views.listeners import RunListeners
from dagy.server.runners.pool import Dispatcher, Due
from dagy.server.settings import Settings
from dagy.store.runs import RunRow, RunState, lease_seconds
from dagy.store.store import MEMORY, open_store

_log = logging.getLogger("dagy.server")


class ServerParts:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = store = open_store(settings.store)
        if store.address == MEMORY:
            raise DagyError(
                f"A server's processes cannot share {MEMORY}. Give a SQLite path or a postgresql:// URL."
            )
        self.credentials = Credentials(store.database, root_token(store))
        self.tokens = Tokens(store.database)
        self.metrics = Metrics(store.database)
        self.listeners = RunListeners()
        self.inspectors = Inspectors(store.address)
        self.catalogue = Catalogue(open_node_store(store), self.inspectors)
        self.flows = FlowFiles(settings, store.database, self.catalogue, self.inspectors)
        self.deployments = Deployments(store)
        self.intake = Intake(store, settings, self.inspectors, self._queued)
        self.schedules = Schedules(store, self.deployments, self.intake, time.time())
        self.events = Events(store, self.deployments, self.intake)
        self.views = RunViews(store)
        self.control = RunControl(
            store, settings, self.inspectors, self.flows, self.deployments, self.intake, self._changed
        )
        self._dispatcher = Dispatcher(store, settings, self._released, self.metrics.runner_crashes.inc)
        self._clock = Clock(self.schedules, self.events)
        self.metrics.runners.set_function(lambda: self._dispatcher.runner_count)

    def start(self) -> None:
        (
            lease_seconds(),
            wants_tracing(),
        )  # A wrong setting should stop the server here, not each runner later.
        self._dispatcher.start()
        self._clock.start()

    def stop(self) -> None:
        self._clock.stop()
        self.inspectors.close()
        self._dispatcher.stop()

    def _queued(self, run: RunRow) -> None:
        self._dispatcher.look()
        self.metrics.accepted.labels(run.org, run.flow, run.meta.trigger or "manual").inc()
        if run.state.ended:
            self._ended(run.id, run.org, run.flow, run.state, 0.0)

    def _changed(self, run: RunRow, ended_here: bool) -> None:
        self._dispatcher.look(everywhere=True)
        self.listeners.tell(run.id)
        if ended_here:
            self._ended(run.id, run.org, run.flow, run.state, time.time() - run.created_at)

    def _released(self, run: Due, report: Message) -> None:
        self.listeners.tell(run.id)
        if (state := RunState(report["state"])).ended:
            self._ended(run.id, run.org, run.flow, state, report["seconds"])

    def _ended(self, run_id: str, org: str, flow: str, state: RunState, seconds: float) -> None:
        self.metrics.finished.labels(org, flow, state.value).inc()
        self.metrics.run_seconds.labels(org, flow).observe(seconds)
        _log.info("Run %s of '%s' %s after %.2f s.", run_id, flow, state.value, seconds)
