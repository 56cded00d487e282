"""Real servers on loopback, each stopped by its own process id."""

import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

BUCKET = "tests"


class S3Server(NamedTuple):
    endpoint: str
    fs: Any
    is_seaweed: bool


def free_ports(count):
    """Below the range that clients use, with port + 10000 free too, as SeaweedFS needs."""
    ports = []
    with ExitStack() as held:
        while len(ports) < count:
            port = random.SystemRandom().randrange(11000, 20000)
            try:
                for number in (port, port + 10000):
                    held.enter_context(socket.socket()).bind(("127.0.0.1", number))
            except OSError:
                continue
            ports.append(port)
    return ports


@contextmanager
def running(command, log, is_ready, env=None, cwd=None):
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, cwd=cwd)
    try:
        deadline = time.monotonic() + 180
        while True:
            try:
                is_ready()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"No start: {log.read_text()[-3000:]}") from error
                time.sleep(0.2)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3(folder, weed_flags=(), *, moto=False):
    import s3fs

    port, master, grpc, volume, filer = free_ports(5)
    endpoint = f"http://127.0.0.1:{port}"
    fs = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)

    def is_ready():
        socket.create_connection(("127.0.0.1", port)).close()
        if not fs.exists(BUCKET):
            fs.mkdir(BUCKET)
        fs.pipe_file(f"{BUCKET}/ready", b"ready")

    weed = not moto and shutil.which("weed")
    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        if weed:
            command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
            command += ["-master.telemetry=false", "-master.peers=none", f"-master.port={master}"]
            # With the default port, 4.12 to 4.20 spell the master's address in two ways. They may
            # then reconnect for ever, which takes a whole core.
            command += [f"-master.port.grpc={grpc}"]
            command += [f"-volume.port={volume}", f"-filer.port={filer}", f"-s3.port={port}", "-s3"]
            command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024", "-volume.max=1000"]
            command += [f"-filer.localSocket={sockets}/f", f"-s3.localSocket={sockets}/s"]
            command += weed_flags
        else:
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        with running(command, folder / "log", is_ready):
            yield S3Server(endpoint, fs, bool(weed))


@contextmanager
def prefect(folder, env):
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--analytics-off", "--no-ui"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "INFO"]  # Each request.
    with running(
        command,
        folder / "log",
        lambda: urllib.request.urlopen(f"{url}/health").close(),
        env={**env, "PREFECT_HOME": str(folder)},
    ):
        yield url


@contextmanager
def dask_cluster(folder, environments):
    """Yield its address and processes: a worker for each environment, then the scheduler."""
    import distributed

    [port] = free_ports(1)
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        scheduler = [*dask, "scheduler", *on_loopback, "--port", str(port)]
        scheduler = stack.enter_context(
            running(
                scheduler,
                folder / "log",
                lambda: socket.create_connection(("127.0.0.1", port)).close(),
            )
        )
        processes = []
        for number, env in enumerate(environments):
            (home := folder / f"worker-{number}").mkdir()
            worker = [*dask, "worker", address, *on_loopback, "--nthreads", "1", "--no-nanny"]
            processes.append(stack.enter_context(running(worker, home / "log", list, env, home)))
        with distributed.Client(address, set_as_default=False) as client:
            if environments:
                client.wait_for_workers(len(environments), timeout=120)
        yield address, [*processes, scheduler]
