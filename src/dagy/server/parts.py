"""The parts of one server, put together."""

import logging
import time
from functools import partial

from dagy.errors import DagyError
from dagy.runs.deployments.versions import Deployments
from dagy.runs.errors import Conflict
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.firing import TriggerThread
from dagy.runs.triggers.registering import Trigger
from dagy.runs.worker import Worker
from dagy.server.access.tokens import Credentials, Tokens, root_token
from dagy.server.flows.catalogue import Catalogue
from dagy.server.flows.files import FlowFiles
from dagy.server.inspector.pool import Inspectors
from dagy.server.monitoring.metrics import Metrics
from dagy.server.monitoring.otlp import wants_tracing
from dagy.server.node_store.opening import open_node_store
from dagy.server.run_makers import ServedRunMaker
from dagy.server.run_requests import RunRequests
from dagy.server.run_views.conversations import Conversations
from dagy.server.run_views.documents import RunViews
from dagy.server.run_views.listeners import RunListeners
from dagy.server.runners.pool import RunnerPool, can_run
from dagy.server.settings import Settings
from dagy.store.runs import RunRow, RunState
from dagy.store.store import MEMORY, open_store

_log = logging.getLogger("dagy.server")


class ServerParts:
    def __init__(self, settings: Settings, fires_triggers: bool = True) -> None:
        self.settings = settings
        self.store = store = open_store(settings.store)
        if store.address == MEMORY:
            raise DagyError(
                f"A server's processes cannot share {MEMORY}. Give a SQLite path or a postgresql:// URL."
            )
        self.credentials = Credentials(store.tokens, root_token(store))
        self.tokens = Tokens(store.tokens)
        self.metrics = Metrics(store.runs)
        self.listeners = RunListeners()
        self.inspectors = Inspectors(store.address)
        self.catalogue = Catalogue(open_node_store(store), self.inspectors)
        self.flows = FlowFiles(settings, store, self.catalogue, self.inspectors)
        self.deployments = Deployments(store)
        self.submitter = Submitter(store, settings.max_queued, self._queued)
        self.triggers = TriggerThread(
            store, self.submitter, lambda t: self.maker_for(t) if t.deployment else None
        )
        self.conversations = Conversations(store)
        self.views = RunViews(store, partial(can_run, store, settings))
        self.requests = RunRequests(
            store, settings, self.inspectors, self.flows, self.deployments, self.submitter, self._ended
        )
        runners = RunnerPool(store, settings, self._ended, self.metrics.runner_crashes.inc)
        self._worker = Worker(store, runners, self.triggers if fires_triggers else None)
        self.metrics.runners.set_function(runners.count)

    def start(self) -> None:
        wants_tracing()  # A wrong setting should stop the server here, not each runner later.
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop(self.settings.shutdown_seconds)
        self.inspectors.close()

    def maker_for(self, trigger: Trigger) -> ServedRunMaker:
        if not trigger.deployment:
            raise Conflict(
                f"Flow '{trigger.flow}' is not deployed: only a program's dagy.Worker has its code."
            )
        return self.requests.maker(trigger.org, self.deployments.program(trigger.deployment))

    def _queued(self, run: RunRow) -> None:
        self.metrics.accepted.labels(run.org, run.flow, run.meta.trigger or "manual").inc()
        if run.state.ended:
            self._ended(run)

    def _ended(self, run: RunRow) -> None:
        seconds = max(0.0, time.time() - run.created_at)
        self.metrics.finished.labels(run.org, run.flow, run.state.value).inc()
        self.metrics.run_seconds.labels(run.org, run.flow).observe(seconds)
        why = f" `dagy show {run.id}` says why." if run.state is RunState.FAILED else ""
        _log.info("Run %s of '%s' %s after %.2f s.%s", run.id, run.flow, run.state.value, seconds, why)
