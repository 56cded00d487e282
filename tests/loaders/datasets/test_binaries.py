"""Criteo's split binaries, read without publishing."""

import numpy as np
import pytest

from shardmill import SourceError, UsageError
from shardmill.loaders import (
    BinaryDataset,
)
from tests.support.datasets import plain
from tests.support.sources import criteo_rows, write_split


class TestBinaryDataset:
    @staticmethod
    def paths(folder):
        return [folder / f"{name}.bin" for name in ("label", "dense", "category")]

    def test_each_rank_reads_its_rows_in_any_order(self, place):
        rows = write_split(place, criteo_rows(0, 53))
        spans = {0: [(0, 8), (24, 32), (48, 50)], 2: [(16, 24), (40, 48), (52, 53)]}
        for rank, expected in spans.items():
            data = BinaryDataset(*self.paths(place), 8, False, rank, 3, prefetch=4)
            assert len(data) == len(list(data)) == 3
            for step in (2, 0, 1, 0, -1):
                (dense, ids), labels = data[step]
                taken = slice(*expected[step])
                assert (dense.dtype, ids.dtype, labels.dtype) == (np.float32, np.int64, np.float32)
                np.testing.assert_allclose(dense, np.log(rows["dense"][taken] + 3), rtol=1e-6)
                np.testing.assert_array_equal(ids, rows["category"][taken])
                np.testing.assert_array_equal(labels, rows["label"][taken, None])

    def test_a_tail_that_the_ranks_cannot_share_is_dropped_with_a_message(self, disk):
        write_split(disk, criteo_rows(0, 26))
        assert len(BinaryDataset(*self.paths(disk), 4)) == 6
        with pytest.warns(UserWarning, match="last 2 rows are dropped"):
            assert len(BinaryDataset(*self.paths(disk), 4, False, 0, 3)) == 2

    def test_a_wrong_rank_or_size_is_refused(self, disk):
        rows = write_split(disk, criteo_rows(0, 26))
        with pytest.raises(UsageError, match="global_rank is 2"):
            BinaryDataset(*self.paths(disk), global_rank=2, global_size=2)
        (disk / "label.bin").write(rows["label"][:-1].tobytes())
        with pytest.raises(SourceError, match=r"label.bin holds 25 rows but .* holds 26"):
            BinaryDataset(*self.paths(disk))

    @pytest.mark.slow
    def test_the_tensorflow_one_gives_tensors(self, disk):
        import tensorflow as tf

        from shardmill.loaders import tensorflow as ours

        rows = write_split(disk, criteo_rows(0) | {"dense": np.full((200, 13), -7.5, "<f4")})
        (dense, ids), labels = ours.BinaryDataset(
            *self.paths(disk), 4, dense_raw_type=tf.float32, log=False
        )[1]
        assert all(isinstance(part, tf.Tensor) for part in (dense, ids, labels))
        assert (plain(ids), plain(dense)) == (
            plain(rows["category"][4:8]),
            plain(rows["dense"][4:8]),
        )
