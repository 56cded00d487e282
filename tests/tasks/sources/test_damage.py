"""Damaged files give a right result or our own error, with the kernels' bounds checks on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    # Numba's cache does not tell checked kernels from the others.
    return {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba"))}


@pytest.mark.slow
@pytest.mark.parametrize(
    "reader",
    [
        *("text", "parquet", "criteo_parquet", "captions", "tfrecord", "metadata"),
        *("zips", "tars", "webdataset", "metadata_lines"),
    ],
)
def test_seeded_damage(reader, checked, tmp_path):
    command = [sys.executable, "-m", "tests.support.damage", reader, tmp_path, "400"]
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | checked, "timeout": 300}
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr[-1500:]
    outcomes = json.loads(done.stdout)
    assert min(outcomes["read"], outcomes["refused"]) >= 10
