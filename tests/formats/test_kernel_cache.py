"""Kernels are compiled once, wherever shardmill is installed."""

import os
import shutil
from pathlib import Path

import pytest

import shardmill
from tests.support.commands import python

COUNT_COMPILES = """
import numpy as np
from shardmill.formats import dense
dense.dense_features(np.zeros(3), log=True)
print(dense.__file__, len(dense._log_plus_three.stats.cache_misses))
"""


def install(folder):
    package = Path(shardmill.__file__).parent
    return shutil.copytree(package, folder / "shardmill", ignore=lambda *_: ["__pycache__"])


@pytest.mark.slow
@pytest.mark.parametrize(("has_home", "compiles"), [(True, ["1", "0"]), (False, ["1", "1"])])
def test_an_install_that_cannot_be_written_uses_the_users_cache(tmp_path, has_home, compiles):
    installed = install(tmp_path)
    # Permissions would not stop root, but a file in a folder's place does.
    (installed / "formats/__pycache__").touch()
    (tmp_path / "cache").mkdir() if has_home else (tmp_path / "cache").touch()
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    printed = [python(COUNT_COMPILES, cwd=tmp_path, env=env).out.split() for _ in compiles]
    assert printed == [[str(installed / "formats/dense.py"), count] for count in compiles]


KERNEL = """
from shardmill.formats import (
    step,
)
from shardmill.formats.jit import kernel

@kernel
def advance(number):
    return step.forward(number)
"""
STEP = """
from shardmill.formats.jit import inline
from shardmill.formats.stride import STRIDE

@inline
def forward(number):
    return number + STRIDE
"""
ADVANCE = """
from shardmill.formats.advance import advance
print(advance(10), len(advance.stats.cache_misses))
"""
# The index of a kernel fits, and its code does not.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"


@pytest.mark.slow
def test_an_upgrade_a_full_disk_and_a_damaged_cache_all_give_the_new_kernel(tmp_path):
    formats = install(tmp_path) / "formats"
    (formats / "advance.py").write_text(KERNEL)
    (formats / "step.py").write_text(STEP)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}

    def result_and_compiles(before=""):
        ran = python(before + ADVANCE, cwd=tmp_path, env=env)
        assert ran.code == 0, ran.err
        return ran.out.strip()

    (formats / "stride.py").write_text("STRIDE = 1")
    assert result_and_compiles() == "11 1"
    (formats / "stride.py").write_text("STRIDE = 2")
    assert result_and_compiles(FULL_DISK) == "12 1"
    assert result_and_compiles() == "12 1"
    [index] = tmp_path.glob("cache/*/*.nbi")  # The old kernel is gone.
    index.write_bytes(index.read_bytes()[:40])
    assert [result_and_compiles(), result_and_compiles()] == ["12 1", "12 0"]
