"""`shardmill serve` as a process of its own."""

import json
import os
import re
from contextlib import contextmanager

import psutil

from tests.support import servers
from tests.support.commands import COMMAND, cli


@contextmanager
def serving(folder, config, **environment):
    (folder / "config.yaml").write_text(config)
    environment = {
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        **environment,
    }
    command = [*COMMAND, "serve", folder / "config.yaml", "--port", str(*servers.free_ports(1))]
    log = folder / "log"

    def address():
        return re.search(r"The Prefect UI is at (\S+)", log.read_text())[1]

    # Turning telemetry off is left to shardmill.
    switches = ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED")
    inherited = {name: value for name, value in os.environ.items() if name not in switches}
    with servers.running(command, log, address, inherited | environment) as process:
        yield address(), psutil.Process(process.pid)


def partitions(dataset):
    return json.loads(cli("show", dataset, "--json").out)["metadata"]["partitions"]
