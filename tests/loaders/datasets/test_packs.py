"""Loading from tar shards: the same samples as a tree, in few requests."""

import io
import uuid
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from shardmill import LoaderError, UsageError, publish
from shardmill.loaders import Loader, open_dataset
from shardmill.loaders.cache.prefetch import PrefetchCache
from shardmill.loaders.datasets.published import packs
from shardmill.loaders.order.shuffle import Order
from shardmill.store import streaming
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.injection import injecting
from tests.support import servers
from tests.support.caches import cached_files
from tests.support.datasets import plain
from tests.support.places import Place
from tests.support.sources import picture, table, write_images

COUNT, PART = 576, 288
IMAGES = [picture(row) for row in range(COUNT)]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """Two tars of twelve blocks. An image's column `n` is its row."""
    folder = Place(str(tmp_path_factory.mktemp("packs")))
    labels = [row // 64 for row in range(COUNT)]
    (folder / "source/train.parquet").write(table(0, 0, image=IMAGES, label=labels, n=range(COUNT)))
    with injecting(sizes=PartSizes(images=PART)):
        publish(folder / "source", folder / "data", layout="packed", columns="n")
    return folder / "data"


@pytest.fixture(scope="module")
def uploaded(local, s3_server):
    return Place(f"s3://{servers.BUCKET}/{uuid.uuid4().hex}", s3_server.fs).copy_from(local)


@pytest.fixture
def remote(uploaded, proxy):
    return uploaded


@pytest.fixture
def short_blocks(monkeypatch):
    """So that there are more blocks than a uniform shuffle takes."""
    monkeypatch.setattr(packs, "_BLOCK_IMAGES", 2)


def reads(proxy):
    """Count the requests for tars since the last call."""
    count = sum(request.path.endswith(".tar") for request in proxy.requests)
    proxy.requests.clear()
    return count


def epoch(location, batch_size=64, cache_dir=None, **options):
    """Return the rows in their order, after checking every image."""
    data = open_dataset(location, columns="n", cache_dir=cache_dir)
    return checked(Loader(data, batch_size, shuffle=True, **options))


def checked(batches):
    rows = []
    for batch in batches:
        for image, row in zip(batch["image"], plain(batch["n"]), strict=True):
            expected = np.asarray(Image.open(io.BytesIO(IMAGES[row])), int)
            assert np.abs(np.asarray(image) - expected).max() <= 2
            rows.append(row)
    return rows


def test_packs_give_a_trees_samples_and_refuse_its_state(place, small_parts, monkeypatch):
    monkeypatch.setattr(streaming, "_MANIFEST_BATCH_ROWS", 3)
    write_images(place / "source")
    for layout in ("tree", "packed"):
        publish(place / "source", place / layout, layout=layout)
    tree, packed = (open_dataset(place / layout) for layout in ("tree", "packed"))
    assert plain(list(Loader(packed, 5))) == plain(list(Loader(tree, 5)))
    assert packed.origin(11)[:3] == tree.origin(11)[:3]
    assert packed.origin(11).path.endswith(".tar")
    with pytest.raises(UsageError, match="belongs to other data"):
        Loader(packed, 5).load_state_dict(Loader(tree, 5).state_dict())


@pytest.mark.parametrize("options", [{}, {"workers": 0, "prefetch": 0}, {"processes": 3}], ids=str)
def test_an_epoch_from_s3_fetches_each_block_once(local, remote, proxy, options):
    assert epoch(remote, **options) == epoch(local)
    assert reads(proxy) == COUNT // 24


def test_ranks_on_s3_fetch_different_blocks_and_resume_a_local_run(
    local, remote, proxy, short_blocks
):
    whole = epoch(local)
    assert sorted(whole) == [*range(COUNT)]
    ranks = [epoch(remote, 32, rank=rank, world_size=2) for rank in range(2)]
    assert np.reshape(ranks, (2, -1, 32)).transpose(1, 0, 2).ravel().tolist() == whole
    assert reads(proxy) == COUNT // 2

    first = Loader(open_dataset(local), 64, shuffle=True)
    list(islice(first, 3))
    rest = []
    for rank in range(4):
        data = open_dataset(remote, columns="n")
        loader = Loader(data, 16, shuffle=True, rank=rank, world_size=4)
        loader.load_state_dict(first.state_dict())
        rest.append(checked(loader))
    assert np.reshape(rest, (4, -1, 16)).transpose(1, 0, 2).ravel().tolist() == whole[3 * 64 :]


def test_a_view_of_most_images_still_fetches_each_block_once(remote, proxy):
    view = open_dataset(remote, columns="n").filter(np.arange(COUNT) % 10 > 0)
    assert sorted(checked(Loader(view, 64, shuffle=True))) == [n for n in range(COUNT) if n % 10]
    assert reads(proxy) == COUNT // 24


def test_a_fetch_whose_turn_comes_after_its_block_was_read_asks_for_nothing(
    remote, proxy, monkeypatch
):
    """As when another worker fetched the block first, and the last read gave its memory back."""
    queued = []
    monkeypatch.setattr(
        PrefetchCache, "start", lambda _, keys, load: queued.extend((load, key) for key in keys)
    )
    open_dataset(remote).__getitems__(range(48))
    for load, key in queued:
        load(key)
    assert (len(queued), reads(proxy)) == (2, 2)


def test_indexing_fetches_one_image(remote, proxy, monkeypatch):
    data, spans = open_dataset(remote), []
    read = data._storage.read_range
    monkeypatch.setattr(data._storage, "read_range", lambda *a: spans.append(a[1:]) or read(*a))
    assert data[100][1] == 1
    assert [stop - start for start, stop in spans] == [len(IMAGES[100])]


def test_scattered_reads_fetch_images_alone_and_neighbours_fetch_blocks(remote, proxy, monkeypatch):
    data, sizes = open_dataset(remote), []
    read = data._storage.read_range
    monkeypatch.setattr(
        data._storage, "read_range", lambda *a: sizes.append(a[2] - a[1]) or read(*a)
    )
    data.__getitems__(range(0, COUNT, 24))
    assert sum(sizes) == sum(map(len, IMAGES[::24]))
    reads(proxy)
    open_dataset(remote).__getitems__(range(48))
    assert reads(proxy) == 2


def test_too_little_memory_for_the_blocks_gives_the_same_batches(local, remote, monkeypatch):
    monkeypatch.setattr(packs, "_HOST_BYTES", 1_000_000)  # About half of the blocks.
    monkeypatch.setattr(packs, "_RANK_BYTES", 0)
    assert epoch(remote, processes=2) == epoch(local)


@pytest.mark.parametrize("cache", ["cache_dir", "cache_decoded"])
def test_a_warm_cache_needs_no_requests(remote, proxy, tmp_path, cache):
    options = {cache: tmp_path if cache == "cache_dir" else (tmp_path, "10MB")}
    first = epoch(remote, **options)
    assert reads(proxy) == COUNT // 24
    assert (epoch(remote, **options), reads(proxy)) == (first, 0)
    if cache == "cache_dir":
        cached_files(tmp_path)[0].write_bytes(b"damaged")
        assert (epoch(remote, **options), reads(proxy)) == (first, 1)


def test_a_block_that_is_damaged_on_its_way_costs_only_requests(local, remote, monkeypatch):
    data = open_dataset(remote, columns="n")
    read = data._storage.read_range

    def spoiled(key, start, stop):
        return bytes(stop - start) if start < 9000 < stop - start else read(key, start, stop)

    monkeypatch.setattr(data._storage, "read_range", spoiled)
    assert checked(Loader(data, 64)) == [*range(COUNT)]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda tar: tar.write(tar.read().replace(IMAGES[70], IMAGES[70][::-1])), "was altered"),
        (lambda tar: tar.write(tar.read()[: tar.read().index(IMAGES[70]) + 9]), "cut short"),
        (lambda tar: tar.remove(), "is missing"),
    ],
    ids=["altered", "short", "missing"],
)
def test_a_damaged_tar_is_named_with_the_first_image_that_it_spoils(local, place, damage, problem):
    data = open_dataset(place.copy_from(local))
    damage(tar := place.at(data.origin(70).path))
    row = 0 if problem == "is missing" else 70
    with pytest.raises(LoaderError, match=f"Sample {row} .*{tar}.*{problem}"):
        list(Loader(data, 64))


@pytest.mark.slow
def test_spawned_workers_share_their_blocks(remote, proxy):
    from shardmill.loaders.torch import DataLoader

    data = open_dataset(remote, columns="n")
    loader = DataLoader(data, 36, num_workers=2, multiprocessing_context="spawn")
    assert checked(loader) == [*range(COUNT)]
    assert reads(proxy) == COUNT // 24


@pytest.mark.parametrize(
    ("kilobytes", "rows", "in_play"), [(1, 24, 16384), (110, 24, 406), (3000, 1, 357)]
)
def test_a_gibibyte_is_in_play_and_the_blocks_never_change(kilobytes, rows, in_play):
    blocks = packs.blocks_for(10**6, 10**9 * kilobytes)
    assert (blocks.rows, blocks.in_play) == (rows, in_play)


def test_images_that_are_sorted_by_class_give_mixed_batches():
    images, blocks = 1_281_000, packs.blocks_for(1_281_000, 1_281_000 * 110_000)
    for batch, share in ((64, 0.98), (256, 0.75)):
        labels = Order(images, True, 0, batch, blocks).indices(0, np.arange(200 * batch)) // 1281
        classes = np.mean([len({*row}) for row in labels.reshape(-1, batch).tolist()])
        assert classes > share * 1000 * (1 - 0.999**batch)  # What a uniform shuffle gives.
