"""Running a function on real ranks, which fork from a process that has imported the trainers."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import time
from contextlib import contextmanager
from multiprocessing import connection, forkserver
from pathlib import Path

SLOW_IMPORTS = [
    *("lightning", "accelerate", "transformers.trainer", "torch._dynamo", "pytest"),
    *("torch.distributed.checkpoint.state_dict", "shardmill.loaders.transforms.pipeline"),
]
SECONDS = 240


@contextmanager
def fork_server():
    forkserver.set_forkserver_preload(SLOW_IMPORTS)
    try:
        yield
    finally:
        forkserver._forkserver._stop()


@contextmanager
def rendezvous():
    """Yield the variables that lead ranks to a store on loopback, as torchrun's agent hosts one."""
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    yield {
        "MASTER_ADDR": host,
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def as_torchrun(rank, ranks):
    return {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}


def as_lightning(rank, ranks):
    return {"LOCAL_RANK": rank, "NODE_RANK": 0, "WORLD_SIZE": ranks} if ranks > 1 else {}


def run_ranks(ranks, function, *arguments, launcher=as_torchrun, exit_code=0):
    """Call `function(record, *arguments)` on each rank, and return what each one recorded."""
    context = multiprocessing.get_context("forkserver")
    with rendezvous() as shared, tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(rank)) for rank in range(ranks)]
        processes = [
            context.Process(
                target=_rank,
                args=(file, {**os.environ, **shared, **launcher(rank, ranks)}, function, arguments),
            )
            for rank, file in enumerate(files)
        ]
        for process in processes:
            process.start()
        try:
            _wait(processes, exit_code)
        finally:
            for process in processes:
                process.kill()
        assert [process.exitcode for process in processes] == [exit_code] * ranks
        return [pickle.loads(file.read_bytes()) if file.exists() else [] for file in files]


def _wait(processes, exit_code):
    """Stop at the first rank that fails, because the others would wait for it."""
    deadline, running = time.monotonic() + SECONDS, {p.sentinel: p for p in processes}
    while running and (ended := connection.wait(running, deadline - time.monotonic())):
        for process in map(running.pop, ended):
            process.join()
            if process.exitcode != exit_code:
                return


def _rank(file, variables, function, arguments):
    import torch

    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.chdir(file.parent)
    torch.set_num_threads(1)
    recorded = []

    def record(value):
        recorded.append(value)
        file.write_bytes(pickle.dumps(recorded))

    function(record, *arguments)


def kill_every_rank():
    """A rank must not die while another is still writing the checkpoint, or inside a collective."""
    from torch import distributed

    if distributed.is_initialized():
        distributed.barrier()
        store = distributed.distributed_c10d._get_default_store()
        store.set(f"ready {distributed.get_rank()}", "")
        store.wait([f"ready {rank}" for rank in range(distributed.get_world_size())])
    os.kill(os.getpid(), 9)


def joined(ranks):
    """Join each step's ids in rank order."""
    return [[sample for batch in step for sample in batch] for step in zip(*ranks, strict=True)]
