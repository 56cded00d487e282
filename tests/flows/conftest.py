from functools import partial

import pytest


@pytest.fixture
def registered(server, flows, disk):
    """Give it a config. It does all that `serve` does before it waits for runs."""
    from prefect.runner import Runner

    from shardmill.flows.config import load_config
    from shardmill.flows.serve import register

    def registered(text, **options):
        config = load_config((disk / "config.yaml").write(text.encode()))
        return register(config, Runner(), **options)

    return registered


@pytest.fixture
def deployed(server, flows, disk):
    """Give it a config of one dataset. It returns a function that runs a deployment here."""
    from prefect import get_client
    from prefect.flow_engine import load_flow, run_flow

    from shardmill.flows.config import load_config
    from shardmill.flows.serve import deployments

    def deploy(text):
        [(name, dataset)] = load_config((disk / "config.yaml").write(text)).datasets.items()
        for deployment in deployments(name, dataset):
            deployment.apply()
        return partial(run, name)

    def run(name, flow, **parameters):
        started = server.start(server.deployment(flow, name), parameters=parameters)
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(started["id"])
        run_flow(load_flow(flow_run), flow_run=flow_run, error_logger=None)
        state = server.get(f"/flow_runs/{started['id']}")["state"]
        assert state["type"] == "COMPLETED", state["message"]
        return server.artifacts(started)[f"{name}-summary"]

    return deploy
