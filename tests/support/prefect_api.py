"""Reading what a Prefect server recorded, over its HTTP API."""

import json
import time
import uuid
from datetime import UTC, datetime

import urllib3

_FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
# A server on SQLite answers 503 to a request that reads and then writes while another connection
# is writing, as its own scheduler does. Prefect's client tries again, and so does this one.
_RETRIES = urllib3.Retry(10, status_forcelist=[503], allowed_methods=None, backoff_factor=0.1)


def eventually(look, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.2)
    return found


class Api(str):
    def get(self, path):
        return self._request("GET", path, None)

    def post(self, path, body):
        return self._request("POST", path, body)

    def patch(self, path, body):
        return self._request("PATCH", path, body)

    def _request(self, method, path, body):
        with urllib3.PoolManager(retries=_RETRIES) as connections:
            reply = connections.request(method, self + path, json=body)
        assert reply.status < 300, (reply.status, path, reply.data)
        return json.loads(reply.data or "null")

    def newest_run(self):
        started = {"start_time": {"is_null_": False}}  # A run that is only scheduled sorts first.
        which = {"flow_runs": started, "sort": "START_TIME_DESC", "limit": 1}
        return self.post("/flow_runs/filter", which)[0]

    def of_run(self, things, run):
        return self.post(f"/{things}/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})

    def tasks(self, run, count):
        """By name, once that many have finished."""

        def finished():
            tasks = self.of_run("task_runs", run)
            return sum(task["state_type"] in _FINAL for task in tasks) >= count and tasks

        return {task["name"]: task for task in eventually(finished)}

    def by_key(self, run):
        """The artifacts, by their keys without the part that names the dataset's place."""
        found = self.of_run("artifacts", run)
        return {item["key"].partition("--")[0]: item for item in found if item["key"]}

    def reports(self, run):
        """The artifacts that open the attempts' reports, oldest first."""
        found = [item for item in self.of_run("artifacts", run) if not item["key"]]
        return sorted(found, key=lambda item: item["created"])

    def artifacts(self, run):
        found = self.by_key(run)
        return {
            key: json.loads(item["data"]) if item["type"] == "table" else item["data"]
            for key, item in found.items()
        }

    def logs(self, run):
        found = self.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run["id"]]}}})
        return [line["message"] for line in found]

    def events(self, prefix, resource):
        which = {"event": {"prefix": [prefix]}, "resource": {"id": [resource]}}
        return self.post("/events/filter", {"filter": which})["events"]

    def events_since(self, run):
        """Every event that the server has had since it made `run`."""
        # The server stores its queue of events every few seconds, so wait for one put at the end.
        marker = {"event": "marker", "id": str(uuid.uuid4()), "occurred": str(datetime.now(UTC))}
        self.post("/events", [marker | {"resource": {"prefect.resource.id": marker["id"]}}])
        eventually(lambda: self.events("marker", marker["id"]))
        page = self.post("/events/filter", {"filter": {"occurred": {"since": run["created"]}}})
        found = page["events"]
        while page["next_page"]:
            page = self.get(page["next_page"].removeprefix(self))
            found += page["events"]
        return found

    def deployment(self, flow, name):
        return self.get(f"/deployments/name/shardmill-{flow}/{name}")

    def start(self, deployment, **body):
        return self.post(f"/deployments/{deployment['id']}/create_flow_run", body)

    def set_state(self, run, type, **state):
        body = {"state": {"type": type, **state}, "force": True}
        self.post(f"/flow_runs/{run['id']}/set_state", body)

    def states(self, run):
        """The names of the states that it has been in, oldest first."""
        found = self.get(f"/flow_run_states/?flow_run_id={run['id']}")
        return [state["name"] for state in sorted(found, key=lambda state: state["timestamp"])]

    def automations(self, name):
        """A dataset's automations, as pairs of the end of the name and the whole record."""
        named = [(a["name"].partition(": "), a) for a in self.post("/automations/filter", {})]
        return [(parts[2], item) for parts, item in named if parts[0] == f"shardmill/{name}"]

    def first_finished(self, deployment):
        which = {
            "deployments": {"id": {"any_": [deployment["id"]]}},
            "flow_runs": {"state": {"type": {"any_": _FINAL}}},
            "sort": "EXPECTED_START_TIME_ASC",
        }
        return eventually(lambda: self.post("/flow_runs/filter", which))[0]
