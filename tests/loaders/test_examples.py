"""The examples, and real process groups."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from shardmill import draft_schema, publish
from shardmill.cli import demo_data
from tests.support.own_logs import as_csv, avazu_rows
from tests.support.servers import free_ports
from tests.support.sources import picture

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name, write in (("shapes", demo_data.write_images), ("clicks", demo_data.write_criteo)):
        write(folder / f"{name}-source")
        publish(folder / f"{name}-source", folder / name)
    return folder


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_keras_click_model_learns(demo):
    assert float(example("keras_clicks.py", demo / "clicks").split("test AUC")[1]) > 0.6


def test_a_model_from_the_metadata_alone_scores_raw_rows(disk):
    train = (disk / "train.csv").write(as_csv(avazu_rows(21, 3000)))
    schema = (disk / "schema.yaml").write(draft_schema(train, "click").encode())
    publish(train, disk / "data", schema=schema, min_count=2)
    rows = avazu_rows(22)
    printed = example("score_clicks.py", disk / "data", (disk / "new.csv").write(as_csv(rows)))
    scores = np.array(printed.split(), float)
    is_good_site = np.array([row["site_id"] == "00000000" for row in rows])
    assert scores[is_good_site].mean() > 0.5 > 0.2 > scores[~is_good_site].mean()


def test_the_same_example_takes_sparks_lists_decimals_and_gaps(samples, disk):
    source = samples / "spark/own-schema"
    schema = (disk / "schema.yaml").write(draft_schema(source, "clicked").encode())
    publish(source, disk / "data", schema=schema)
    file = min(source.glob("dt=2026-01-04/*.parquet"))
    scores = np.array(example("score_clicks.py", disk / "data", file).split(), float)
    assert len(scores) == pq.read_metadata(file).num_rows
    assert 0.08 < scores.mean() < 0.2  # About one row in seven is a click.


def test_the_paddle_loop_learns(demo):
    losses = [
        float(line.split()[-1]) for line in example("paddle_loop.py", demo / "shapes").splitlines()
    ]
    assert losses[-1] < 0.9 * losses[0]


def test_the_caption_pipeline_makes_batches(disk):
    for number in range(6):
        (disk / f"{number}.jpg").write(picture(number))
    table = "image_path,txt\n" + "".join(f"{number}.jpg,a picture\n" for number in range(6))
    assert example(
        "image_captions.py", (disk / "pairs.csv").write(table.encode())
    ).splitlines() == [
        "images (4, 224, 224, 3), tokens (4, 77)",
        "images (2, 224, 224, 3), tokens (2, 77)",
    ]


JOIN = {
    "torch": "import torch.distributed as d; "
    "d.init_process_group('gloo', f'file://{data}.store', rank=rank, world_size=2)",
    "jax": "import jax; "
    "jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)",
    "paddle": "os.environ.update(PADDLE_DISTRI_BACKEND='gloo', PADDLE_TRAINER_ID=str(rank), "
    "PADDLE_TRAINERS_NUM='2', PADDLE_MASTER=address, "
    "PADDLE_TRAINER_ENDPOINTS=f'{address},{other}', "
    "PADDLE_CURRENT_ENDPOINT=[address, other][rank]); "
    "import paddle; paddle.distributed.init_parallel_env()",
}
RANK = """
import os, sys, shardmill
from shardmill.loaders import Loader, open_dataset
rank, data, address, other = int(sys.argv[1]), *sys.argv[2:]
{}
print("took", Loader(open_dataset(data), 2).indices(0).tolist())
try:
    Loader(open_dataset(data + "@" + str(rank + 1)))
except shardmill.DatasetError as error:
    print(error)
"""


@pytest.mark.parametrize("framework", JOIN)
def test_a_process_group_gives_the_rank_and_catches_split_versions(published, framework):
    data = published("criteo", seeds=(0, 1)).location
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    ranks = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                RANK.format(JOIN[framework]),
                str(rank),
                data,
                *addresses,
            ],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]
    try:
        printed = [rank.communicate(timeout=120)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    for text, samples in zip(printed, ([0, 1], [2, 3]), strict=True):
        assert f"took {samples}" in text
        assert "rank 0 has version 1 and rank 1 has version 2. Pin one" in text
