"""SeaweedFS on loopback, and a relay that makes it seem far away."""

import asyncio
import multiprocessing
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import servers

ROOT = f"s3://{servers.BUCKET}"


@contextmanager
def s3(folder: Path) -> Iterator[None]:
    if not shutil.which("weed"):
        raise SystemExit("The S3 benchmarks need SeaweedFS: put `weed` on PATH.")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
    )
    folder.mkdir(parents=True)
    with servers.s3(folder) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.endpoint
        yield


@contextmanager
def delayed(seconds: float) -> Iterator[Any]:
    """Yield a counter, whose `value` is the number of GET requests so far."""
    endpoint, [port] = os.environ["AWS_ENDPOINT_URL"], servers.free_ports(1)
    context = multiprocessing.get_context("spawn")
    ready, gets = context.Event(), context.Value("q", lock=False)
    arguments = (port, int(endpoint.rpartition(":")[2]), seconds, ready, gets)
    (relay := context.Process(target=_serve, args=arguments)).start()
    try:
        ready.wait(60)
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        yield gets
    finally:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        relay.kill()
        relay.join()


def _serve(port: int, upstream: int, delay: float, ready: asyncio.Event, gets: Any) -> None:
    async def pass_on(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, wait: float
    ) -> None:
        with suppress(OSError):
            while data := await reader.read(2**20):  # A GET or HEAD arrives in one piece.
                if wait:
                    gets.value += data.startswith(b"GET ")
                    await asyncio.sleep(wait)
                writer.write(data)
        writer.close()

    async def relay(asked: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        answered, ask = await asyncio.open_connection("127.0.0.1", upstream, limit=2**20)
        await asyncio.gather(pass_on(asked, ask, delay), pass_on(answered, answer, 0))

    async def serve() -> None:
        server = await asyncio.start_server(relay, "127.0.0.1", port)
        ready.set()
        await server.serve_forever()

    asyncio.run(serve())
