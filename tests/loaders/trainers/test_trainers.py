"""`Loader` and the torch front end inside the trainers, used in the plain way."""

import signal
import warnings
from itertools import islice

import numpy as np
import pytest

from shardmill.loaders import Loader
from tests.support.datasets import Numbers, plain
from tests.support.ranks import as_lightning, joined, kill_every_rank, run_ranks

pytestmark = pytest.mark.slow

SAMPLES, GLOBAL_BATCH, STEPS = 48, 8, 6


def make_loader(kind, ranks, shuffle=True):
    import torch

    from shardmill.loaders.torch import DataLoader

    if kind == "Loader":
        return Loader(range(SAMPLES), GLOBAL_BATCH // ranks, shuffle=shuffle, tensors="torch")
    generator = torch.Generator() if kind == "own generator" else None
    return DataLoader(range(SAMPLES), GLOBAL_BATCH // ranks, shuffle=shuffle, generator=generator)


def lightning_fit(record, kind, ranks, folder, save_every, killed_at, options):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def train_dataloader(self):
            return make_loader(kind, ranks, shuffle="overfit_batches" not in options)

        def val_dataloader(self):
            return make_loader("Loader" if kind == "Loader" else "DataLoader", ranks, shuffle=False)

        def training_step(self, batch):
            if self.global_step == killed_at:
                kill_every_rank()
            record(batch.tolist())
            return self.weight * 0

        def validation_step(self, batch):
            assert len(batch) == GLOBAL_BATCH // ranks

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    warnings.filterwarnings("error", "Epoch .* keeps being restarted")
    lightning.seed_everything(0)
    saving = ModelCheckpoint(folder, every_n_train_steps=save_every, save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(devices=ranks, max_epochs=4, callbacks=[saving], **quiet, **options)
    trainer.fit(Model(), ckpt_path="last")


def fit(kind, ranks, folder, save_every=None, killed_at=None, **options):
    arguments = (kind, ranks, folder, save_every, killed_at, options)
    code = 0 if killed_at is None else -signal.SIGKILL
    return joined(
        run_ranks(ranks, lightning_fit, *arguments, launcher=as_lightning, exit_code=code)
    )


SETUPS = [("Loader", 1), ("DataLoader", 1), ("DataLoader", 2)]


@pytest.mark.parametrize(("kind", "ranks"), [*SETUPS, ("own generator", 1)])
@pytest.mark.parametrize(
    ("saved_at", "options"),
    [(STEPS + 2, {}), (2 * STEPS, {}), (4, {"limit_train_batches": 2})],
    ids=["within an epoch", "at its last step", "at a short epoch's last step"],
)
def test_lightning_resumes_with_the_unbroken_runs_batches(kind, ranks, tmp_path, saved_at, options):
    if (kind, ranks) == ("DataLoader", 1):  # Validation would draw from the shuffle's generator.
        options = options | {"limit_val_batches": 0}
    unbroken = fit(kind, ranks, tmp_path / "unbroken", **options)
    fit(kind, ranks, tmp_path / "run", 4, killed_at=saved_at + 1, **options)
    assert fit(kind, ranks, tmp_path / "run", 4, **options) == unbroken[saved_at:]


@pytest.mark.parametrize("saved_at", [STEPS + 2, 2 * STEPS])
def test_no_epoch_repeats_when_lightning_also_draws_from_the_shuffles_generator(tmp_path, saved_at):
    before = fit("DataLoader", 1, tmp_path, 4, killed_at=saved_at + 1)[:saved_at]
    epochs = np.reshape(before + fit("DataLoader", 1, tmp_path, 4), (4, SAMPLES))
    assert (np.sort(epochs) == np.arange(SAMPLES)).all()
    assert len(np.unique(epochs, axis=0)) == 4


@pytest.mark.parametrize(("kind", "ranks"), SETUPS)
def test_lightnings_default_checkpoint_never_repeats_an_epoch(kind, ranks, tmp_path):
    before = fit(kind, ranks, tmp_path, killed_at=2 * STEPS)
    epochs = np.reshape(before + fit(kind, ranks, tmp_path), (4, SAMPLES))
    assert (np.sort(epochs) == np.arange(SAMPLES)).all()
    assert len(np.unique(epochs, axis=0)) == 4


@pytest.mark.parametrize(("kind", "ranks"), SETUPS)
@pytest.mark.parametrize(
    "options", [{"limit_train_batches": 2}, {"reload_dataloaders_every_n_epochs": 1}], ids=str
)
def test_each_of_lightnings_epochs_has_a_new_order(kind, ranks, tmp_path, options):
    epochs = np.reshape(fit(kind, ranks, tmp_path, **options), (4, -1))
    assert len(np.unique(epochs[:, :GLOBAL_BATCH], axis=0)) == 4


def test_lightning_can_overfit_the_first_batch_of_an_unshuffled_loader(tmp_path):
    assert fit("Loader", 1, tmp_path, overfit_batches=1) == [list(range(GLOBAL_BATCH))] * 4


class Augmented(Numbers):
    def __getitem__(self, index):
        return index + np.random.random()


def with_distributed_checkpoint(record, folder, limit):
    import torch
    import torch.distributed.checkpoint as dcp

    from shardmill.loaders.torch import DataLoader

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    data = Augmented(SAMPLES)
    sampler = torch.utils.data.DistributedSampler(data)
    loader = DataLoader(
        data, GLOBAL_BATCH // 2, sampler=sampler, num_workers=1, multiprocessing_context="fork"
    )
    if folder.exists():
        dcp.load({"loader": loader}, checkpoint_id=folder)

    def batches():
        for epoch in range(sampler.epoch, 3):
            sampler.set_epoch(epoch)
            yield from loader

    for batch in islice(batches(), limit):
        record(batch.tolist())
    dcp.save({"loader": loader}, checkpoint_id=folder)
    torch.distributed.destroy_process_group()


def test_the_torch_front_end_resumes_from_one_key_of_a_distributed_checkpoint(tmp_path):
    def run(name, limit=None):
        return joined(run_ranks(2, with_distributed_checkpoint, tmp_path / name, limit))

    assert run("run", STEPS + 2) + run("run", 4) + run("run") == run("unbroken")


def preparing(record):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    ours = make_loader("Loader", 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        record(accelerator.prepare(ours) is ours and not caught)
        accelerator.prepare(make_loader("DataLoader", 2))
    record(" ".join(str(warning.message) for warning in caught))
    accelerator.end_training()


def test_accelerate_leaves_a_loader_alone_and_a_warning_says_that_it_replaces_the_front_end():
    for is_left_alone, warned in run_ranks(2, preparing):
        assert is_left_alone
        assert "prepare() replaces shardmill's DataLoader" in warned


def skipping(record, skipped):
    from accelerate import skip_first_batches

    read = []
    loader = Loader(Numbers(21, read.append), 4, shuffle=True, last_batch="pad", workers=0)
    loader.set_epoch(2)
    record(plain(list(skip_first_batches(loader, skipped))))
    record(len(read))
    record(plain(list(loader)))


@pytest.mark.parametrize("skipped", [0, 4, 6])
def test_skip_first_batches_gives_the_rest_of_the_epoch_and_reads_nothing_else(skipped):
    unbroken = Loader(range(21), 4, shuffle=True, last_batch="pad")
    unbroken.set_epoch(2)
    expected = [plain(list(unbroken))[skipped:], 4 * (6 - skipped), plain(list(unbroken))]
    assert run_ranks(1, skipping, skipped, launcher=as_lightning) == [expected]
