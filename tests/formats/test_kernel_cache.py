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


@pytest.mark.slow
@pytest.mark.parametrize(("has_home", "compiles"), [(True, ["1", "0"]), (False, ["1", "1"])])
def test_an_install_that_cannot_be_written_uses_the_users_cache(tmp_path, has_home, compiles):
    installed = tmp_path / "shardmill"
    shutil.copytree(Path(shardmill.__file__).parent, installed, ignore=lambda *_: ["__pycache__"])
    # Permissions would not stop root, but a file in a folder's place does.
    (installed / "formats/__pycache__").touch()
    (tmp_path / "cache").mkdir() if has_home else (tmp_path / "cache").touch()
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    printed = [python(COUNT_COMPILES, cwd=tmp_path, env=env).out.split() for _ in compiles]
    assert printed == [[str(installed / "formats/dense.py"), count] for count in compiles]
