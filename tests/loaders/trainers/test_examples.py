"""Each trainer's example, killed and resumed on real ranks, beside an unbroken run."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from shardmill import publish
from tests.support.ranks import (
    as_lightning,
    as_torchrun,
    joined,
    kill_every_rank,
    rendezvous,
    run_ranks,
)
from tests.support.sources import picture

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"
IMAGES, STEPS = 48, 6  # In an epoch.


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Each image is a class of its own, so a label is an id."""
    folder = tmp_path_factory.mktemp("ids")
    for number in range(IMAGES):
        (folder / f"source/{number:02d}").mkdir(parents=True)
        (folder / f"source/{number:02d}/image.jpg").write_bytes(picture(number))
    publish(folder / "source", folder / "data")
    return f"{folder}/data@1"


def recording(record, script, arguments, killed_at):
    from torch.nn import functional

    cross_entropy, steps = functional.cross_entropy, count()

    def recorded_loss(logits, labels):
        if next(steps) == killed_at:
            kill_every_rank()
        loss = cross_entropy(logits, labels)
        record((labels.tolist(), loss.item()))
        return loss

    functional.cross_entropy = recorded_loss
    sys.argv, sys.path = [str(script), *map(str, arguments)], [str(EXAMPLES), *sys.path]
    runpy.run_path(str(script), run_name="__main__")


def train(trainer, dataset, ranks, folder, *options, killed_at=None):
    """Return each step's ids, and its loss over the global batch."""
    arguments = [dataset, "--checkpoints", folder, "--global-batch", 8, "--devices", ranks]
    recorded = run_ranks(
        *(ranks, recording, EXAMPLES / f"{trainer}_classifier.py"),
        *([*arguments, *options], killed_at),
        launcher=as_lightning if trainer == "lightning" else as_torchrun,
        exit_code=0 if killed_at is None else -signal.SIGKILL,
    )
    ids = joined([[labels for labels, _ in rank] for rank in recorded])
    return ids, np.mean([[loss for _, loss in rank] for rank in recorded], axis=0)


@pytest.fixture(scope="module", params=["lightning", "accelerate", "transformers", "torch"])
def example(request, dataset):
    return partial(train, request.param, dataset)


@pytest.fixture(scope="module")
def unbroken(example, tmp_path_factory):
    return example(2, tmp_path_factory.mktemp("unbroken"))


def test_two_ranks_see_each_sample_once_an_epoch_in_a_new_order(unbroken):
    epochs = np.reshape(unbroken[0], (3, IMAGES))
    assert (np.sort(epochs) == np.arange(IMAGES)).all()
    assert len(np.unique(epochs, axis=0)) == 3


@pytest.mark.parametrize(
    ("options", "saved_at"),
    [(["--save-every", 4], STEPS + 2), (["--save-every", 4], 2 * STEPS), ([], STEPS)],
    ids=["within an epoch", "at its last step", "between epochs"],
)
def test_a_killed_run_resumes_exactly_on_two_ranks_and_on_one(
    example, unbroken, tmp_path, options, saved_at
):
    folder, (ids, losses) = tmp_path / "run", unbroken
    assert example(2, folder, *options, killed_at=saved_at + 1)[0] == ids[: saved_at + 1]
    shutil.copytree(folder, tmp_path / "saved")
    for ranks in (2, 1):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "saved", folder)
        resumed_ids, resumed_losses = example(ranks, folder, *options)
        assert resumed_ids == ids[saved_at:]
        # Equal losses also need equal augmentation, weights and optimiser state.
        np.testing.assert_allclose(resumed_losses, losses[saved_at:], rtol=1e-3)


def test_lightnings_own_launcher_gives_two_ranks_half_the_steps(dataset, tmp_path):
    command = [sys.executable, EXAMPLES / "lightning_classifier.py", dataset, "--devices=2"]
    options = ["--checkpoints", tmp_path, "--global-batch=8", "--epochs=1"]
    with rendezvous() as variables:
        subprocess.run([*command, *options], env=os.environ | variables, check=True, cwd=tmp_path)
    assert (tmp_path / f"epoch=0-step={STEPS}.ckpt").exists()
