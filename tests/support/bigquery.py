"""BigQuery's REST API as far as a query needs it, for Google's own client to talk to. It runs no SQL."""

import threading

from tests.support.http_mock import Reply

_ROOT = "/bigquery/v2/projects/shop"
_LOCATION = "europe-west1"


def fault(status, reason, message="Scripted.", **headers):
    errors = [{"reason": reason, "message": message}]
    return Reply(
        status, json={"error": {"code": status, "message": message, "errors": errors}}, headers=headers
    )


class FakeBigQuery:
    def __init__(self, http_mock):
        self.config = {
            "project": "shop",
            "endpoint_url": http_mock.url,
            "anonymous": True,
            "query": "SELECT 1",
        }
        self.fields = [{"name": "n", "type": "INTEGER"}]
        self.pages = [[["1"]]]  # of rows, of cells as the API spells them
        self.rows_withheld = 0
        self.bytes_needed = 10 * 2**20
        self.job_error = None  # the next job's
        self.polls_until_done = 1
        self.faults = {}  # by "insert", "inserted", "poll" or a page's number: a reply, or a list of them
        self.needed_types = {}  # by parameter, as the API spells them; for any other, STRING will do
        self.can_infer = True
        self.statement_type = "SELECT"
        self.jobs, self.expired = [], set()
        self.started, self.cancelled = threading.Event(), threading.Event()
        self._errors = {}  # by job
        self._mock = http_mock
        http_mock.on(f"{_ROOT}/jobs", self._insert)

    def _fault(self, place):
        """Each is given once."""
        waiting = self.faults.get(place)
        return waiting.pop(0) if isinstance(waiting, list) and waiting else self.faults.pop(place, None)

    def _insert(self, request):
        if reply := self._fault("insert"):
            return reply
        job = request.json()
        id, query = job["jobReference"]["jobId"], job["configuration"]["query"]
        given = {each["name"]: each["parameterType"] for each in query.get("queryParameters", ())}
        if job["configuration"].get("dryRun"):
            return self._dry_run(job, given)
        if any(id == other["jobReference"]["jobId"] for other in self.jobs):
            return fault(409, "duplicate", f"Already Exists: Job shop:{_LOCATION}.{id}")
        job["jobReference"]["location"] = _LOCATION
        self.jobs.append(job)
        is_typed = all(given.get(name) == kind for name, kind in self.needed_types.items())
        self._errors[id], self.job_error = self.job_error if is_typed else "invalidQuery", None

        def located(answer):
            return lambda r: answer(r) if r.query.get("location") == _LOCATION else fault(404, "notFound")

        self._mock.on(f"{_ROOT}/jobs/{id}", located(lambda _: Reply(json=self._described(job))))
        self._mock.on(f"{_ROOT}/jobs/{id}/cancel", located(lambda _: self._cancel(job)))
        self._mock.on(f"{_ROOT}/queries/{id}", located(lambda request: self._results(job, request)))
        self.started.set()
        return self._fault("inserted") or Reply(json={**job, "status": {"state": "PENDING"}})

    def _dry_run(self, job, given):
        if not self.can_infer:
            return fault(400, "invalidQuery", "Undeclared parameter is used assuming different types")
        undeclared = [{"name": n, "parameterType": t} for n, t in self.needed_types.items() if n not in given]
        statistics = {"query": {"undeclaredQueryParameters": undeclared}}
        return Reply(json={**job, "status": {"state": "DONE"}, "statistics": statistics})

    def _cancel(self, job):
        self.cancelled.set()
        self._errors[job["jobReference"]["jobId"]], self.polls_until_done = "stopped", 0
        return Reply(json={"job": self._described(job)})

    def _described(self, job):
        if self.polls_until_done:
            return {**job, "status": {"state": "RUNNING"}}
        status, reason = {"state": "DONE"}, self._errors[job["jobReference"]["jobId"]]
        if self.bytes_needed > int(job["configuration"]["query"]["maximumBytesBilled"]):
            reason = "bytesBilledLimitExceeded"
        if reason:
            error = {"reason": reason, "message": "The job says no."}
            status |= {"errorResult": error, "errors": [error]}
        statistics = {"query": {"totalBytesBilled": str(self.bytes_needed), "cacheHit": False}}
        statistics["query"]["statementType"] = self.statement_type
        return {**job, "status": status, "statistics": statistics}

    def _results(self, job, request):
        reply = {"jobReference": job["jobReference"], "jobComplete": not self.polls_until_done}
        if self.polls_until_done:
            if failure := self._fault("poll"):
                return failure
            self.cancelled.wait(0.02)  # The real call is a long poll.
            self.polls_until_done = max(self.polls_until_done - 1, 0)
            if self.polls_until_done:
                return Reply(json=reply)
        if error := self._described(job)["status"].get("errorResult"):
            return fault(400, **error)
        if job["jobReference"]["jobId"] in self.expired:
            return fault(404, "notFound", "Not found: Table shop:_temporary.anon")
        reply["jobComplete"] = True
        reply["schema"] = {"fields": self.fields}
        reply["totalRows"] = str(sum(map(len, self.pages)) + self.rows_withheld)
        if request.query.get("maxResults") == "0":
            return Reply(json=reply)
        number = int(request.query.get("pageToken", 0))
        if failure := self._fault(number):
            return failure
        if self.pages[number]:
            reply["rows"] = [{"f": [{"v": cell} for cell in row]} for row in self.pages[number]]
        if number + 1 < len(self.pages):
            reply["pageToken"] = str(number + 1)
        return Reply(json=reply)
