import multiprocessing

from shardmill.loaders.cache.disk import DiskCache
from tests.support.caches import cached_files


def _fill(folder, rank):
    cache = DiskCache(folder, 200_000)
    for number in range(400):
        name = f"{number}" if number % 2 else f"{rank}-{number}"
        cache.put(name, name.encode().ljust(1000 + number))


def test_ranks_that_share_a_cache_keep_it_within_its_limit(tmp_path):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=_fill, args=(tmp_path, rank)) for rank in range(4)]
    for action in ("start", "join"):
        for rank in ranks:
            getattr(rank, action)()
    assert [rank.exitcode for rank in ranks] == [0] * 4
    assert 190_000 < sum(path.stat().st_size for path in cached_files(tmp_path)) <= 200_000
