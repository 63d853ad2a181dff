"""Ask a child process whatever needs user code imported, or could keep the interpreter busy for long."""

import threading
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Final

from dagy.server.child_process import Child, Message
from dagy.server.errors import Refusal
from dagy.server.limits import INSPECTION_SECONDS
from dagy.server.models.common import ApiError, Problem
from dagy.store.database import StoreError
from dagy.store.runs import DEFAULT_ORG

_AT_ONCE: Final = 4


class InspectionFailed(Refusal):
    """The flow's code ended or stalled the process that imported it."""

    def __init__(self, cause: str) -> None:
        fix = 'Keep the work of its Python files inside functions, or under `if __name__ == "__main__":`.'
        problem = Problem(code="import-failed", cause=cause, fix=fix, message=f"{cause}. {fix}")
        super().__init__(422, "The flow cannot be read.", problems=[problem])


class _Inspector:
    def __init__(self, org: str, snapshot: str | None = None) -> None:
        self.code = org, snapshot
        self.answers: SimpleQueue[Message | None] = SimpleQueue()
        self.child = Child("dagy.server.inspector.process", self.answers.put)


class Inspectors:
    """Each serves one organisation and snapshot, since what it imports lasts as long as its process."""

    def __init__(self, store_address: str) -> None:
        self._store_address = store_address
        self._places = threading.Semaphore(_AT_ONCE)
        self._lock = threading.Lock()
        self._idle: list[_Inspector] = []

    def ask(self, org: str, question: str, *, snapshot: str | None = None, **arguments: Any) -> Any:
        """The answer of the method of that name in `process.py`. `snapshot` is the code that it imports."""
        return self._ask(org, partial(self._take, snapshot=snapshot), question, arguments)

    def ask_afresh(self, question: str) -> Any:
        """Ask a process that has imported no flow."""
        return self._ask(DEFAULT_ORG, _Inspector, question, {})

    def _ask(
        self, org: str, take: Callable[[str], _Inspector], question: str, arguments: dict[str, Any]
    ) -> Any:
        with self._places:
            inspector = take(org)
            context = {"store": self._store_address, "org": org}
            inspector.child.send({"question": question, "context": context, "arguments": arguments})
            try:
                reply = inspector.answers.get(timeout=INSPECTION_SECONDS)
            except Empty:
                inspector.child.kill()
                raise InspectionFailed(f"Reading the flow took over {INSPECTION_SECONDS:g} s") from None
            if reply is None:
                raise InspectionFailed(f"The process that read the flow {inspector.child.ending()}")
            self._put_back(inspector)
        if reply.get("status") == 503:
            raise StoreError(reply["refusal"]["message"])
        if "refusal" in reply:
            raise Refusal.restored(reply["status"], ApiError.model_validate(reply["refusal"]))
        return reply["answer"]

    def _take(self, org: str, snapshot: str | None) -> _Inspector:
        with self._lock:
            self._idle = [inspector for inspector in self._idle if inspector.answers.empty()]  # still alive
            for inspector in reversed(self._idle):
                if inspector.code == (org, snapshot):
                    self._idle.remove(inspector)
                    return inspector
        return _Inspector(org, snapshot)

    def _put_back(self, inspector: _Inspector) -> None:
        with self._lock:
            self._idle.append(inspector)
            if len(self._idle) > _AT_ONCE:
                self._idle.pop(0).child.kill()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().child.kill()
