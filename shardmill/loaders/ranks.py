"""Finding this process's rank, from a process group that the trainer has already set up."""

import logging
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np

from shardmill._errors import DatasetError, UsageError
from shardmill.store.records import digest


class Group(NamedTuple):
    """`name` says where the rank came from. `gather` collects a list from every rank."""

    rank: int
    size: int
    name: str
    gather: Callable[[list[int]], list[list[int]]] | None = None


# Launchers state the number of processes in these.
_PROCESS_COUNTS = (
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    *("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PADDLE_TRAINERS_NUM"),
)


def find_group() -> Group:
    """Return the group, which has no name if nothing tells this process's rank."""
    return _torch() or _paddle() or _jax() or _variables() or Group(0, 1, "")


def check_single_process() -> None:
    """Fail if a launcher started several processes, each of which would load all the data."""
    for name in _PROCESS_COUNTS:
        if (count := _number_in(name) or 0) > 1:
            raise UsageError(
                f"{name} shows {count} processes, but nothing tells this one's rank. Start the "
                "process group before the first loop, or give the Loader rank and world_size. "
                "If every process should load all the data, give world_size=1."
            )


def ranks_on_this_host() -> int:
    return _number_in("LOCAL_WORLD_SIZE") or 1


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _torch() -> Group | None:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None

    def gather(mine: list[int]) -> list[list[int]]:
        everyone = [mine] * distributed.get_world_size()
        distributed.all_gather_object(everyone, mine)
        return everyone

    return Group(distributed.get_rank(), distributed.get_world_size(), "torch", gather)


def _paddle() -> Group | None:
    distributed = sys.modules.get("paddle.distributed")
    if not (distributed and distributed.is_initialized()):
        return None

    def gather(mine: list[int]) -> list[list[int]]:
        everyone: list[list[int]] = []
        distributed.all_gather_object(everyone, mine)
        return everyone

    return Group(distributed.get_rank(), distributed.get_world_size(), "Paddle", gather)


def _jax() -> Group | None:
    jax = sys.modules.get("jax")
    if not (jax and jax.distributed.is_initialized()):
        return None

    def gather(mine: list[int]) -> list[list[int]]:
        hosts = import_module("jax.experimental.multihost_utils")
        return list(
            hosts.process_allgather(np.array(mine, np.int32)).reshape(-1, len(mine)).tolist()
        )

    return Group(jax.process_index(), jax.process_count(), "JAX", gather)


def _variables() -> Group | None:
    # Lightning sets no RANK. On the first host, a local rank is the global rank too.
    is_local = _number_in("RANK") is None and _number_in("NODE_RANK") == 0
    name = "LOCAL_RANK" if is_local else "RANK"
    rank, size = _number_in(name), _number_in("WORLD_SIZE")
    return None if rank is None or size is None else Group(rank, size, f"{name} and WORLD_SIZE")


def choose_rank(rank: int | None, world_size: int | None) -> Group:
    """Check the rank and world size that the caller gave, and find those that it left out."""
    group = find_group()
    size = group.size if world_size is None else world_size
    if rank is None and size not in (1, group.size):
        raise UsageError(f"world_size is {size}, but no rank is given. Give rank too.")
    if rank is None and world_size is None and group.name:
        _announce(group.rank, group.size, group.name)
    chosen = (group.rank if size > 1 else 0) if rank is None else rank
    if not 0 <= chosen < size:
        raise UsageError(f"rank is {chosen} and world_size is {size}. Give 0 <= rank < world_size.")
    return group if (chosen, size) == group[:2] else Group(chosen, size, "")


@cache
def _announce(rank: int, size: int, name: str) -> None:
    logging.getLogger("shardmill.loaders").info(
        "Loading as rank %d of %d, from %s.", rank, size, name
    )


def check_ranks_agree(group: Group, version: int, fingerprint: str | None) -> None:
    """Fail if the ranks opened different data. Every rank must call this.

    It happens when a version is published while the ranks are opening `latest`.
    """
    if group.gather is None or group.size == 1:
        return
    hashed = digest(fingerprint)  # Sent as two numbers, because JAX gathers only int32.
    everyone = group.gather([version, int(hashed[:7], 16), int(hashed[7:14], 16)])
    for rank, (other_version, *content) in enumerate(everyone):
        if content != everyone[0][1:]:
            raise DatasetError(
                f"The ranks opened different data: rank 0 has version {everyone[0][0]} and rank "
                f"{rank} has version {other_version}. Pin one, as in DATASET@{everyone[0][0]}."
            )
