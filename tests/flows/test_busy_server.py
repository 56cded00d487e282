"""A Prefect server on SQLite answers 503 while its database is busy. No run may fail of that."""

import asyncio
import signal
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

import shardmill
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow


def test_starting_a_run_gets_503_while_the_database_is_written_and_a_retry_succeeds(
    server, server_home
):
    flow = server.post("/flows/", {"name": "busy"})
    deployment = server.post("/deployments/", {"name": "busy", "flow_id": flow["id"]})
    path = server_home / "prefect.db"
    with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        # The request reads the deployment before it writes, and then SQLite does not wait.
        url = f"{server}/deployments/{deployment['id']}/create_flow_run"
        assert httpx.post(url, json={}, timeout=30, trust_env=False).status_code == 503
        (finishing := threading.Timer(0.5, writer.rollback)).start()
        run = server.start(deployment)
        finishing.join()
    which = {"deployments": {"id": {"any_": [deployment["id"]]}}}
    assert [found["id"] for found in server.post("/flow_runs/filter", which)] == [run["id"]]


@pytest.fixture
def refused(monkeypatch):
    """Answer 503 to the first try of every request, below Prefect's client."""
    requests, send, send_async = [], httpx.Client.send, httpx.AsyncClient.send

    def refusal(request):
        if request in requests:
            return None
        requests.append(request)
        return httpx.Response(503, headers={"Retry-After": "0"}, request=request)

    def busy(client, request, **options):
        return refusal(request) or send(client, request, **options)

    async def busy_async(client, request, **options):
        return refusal(request) or await send_async(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", busy)
    monkeypatch.setattr(httpx.AsyncClient, "send", busy_async)
    return lambda: " ".join(request.url.path for request in requests)


def test_a_publish_outlasts_a_503_to_each_of_its_requests(server, flows, source, data, refused):
    write_criteo(source)
    assert shardmill.publish(source, data).version == 1
    run = server.newest_run()
    assert (run["state_type"], server.artifacts(run)["data-progress"]) == ("COMPLETED", 100)
    assert all(path in refused() for path in ("/health", "/set_state", "/artifacts"))


def test_serve_outlasts_a_503_to_each_of_its_requests(server, flows, disk, refused):
    from shardmill.flows.config import load_config
    from shardmill.flows.serve import serve

    def stop(_address):
        signal.raise_signal(signal.SIGTERM)

    config = (disk / "config.yaml").write(b"datasets: {busy: {source: in, destination: out}}")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        serve(load_config(config), None, stop)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert server.deployment("publish", "busy")["parameters"]["source"] == disk / "in"
    assert all(path in refused() for path in ("/deployments/", "/flow_runs/filter"))


def test_serves_server_answers_503_once_its_time_for_retries_is_up(monkeypatch):
    from starlette.responses import Response

    from shardmill.flows import server_retries

    bodies = []

    async def busy(scope, receive, send):
        bodies.append((await receive())["body"])
        await Response("Busy", 503)(scope, receive, send)

    async def post():
        transport = httpx.ASGITransport(server_retries.retrying(busy))
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.post("http://127.0.0.1/", content=b"a run")

    monkeypatch.setattr(server_retries, "_RETRY_SECONDS", 1)
    reply = asyncio.run(post())
    assert (reply.status_code, reply.text) == (503, "Busy")
    assert (len(bodies) > 1, set(bodies)) == (True, {b"a run"})
