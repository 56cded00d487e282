"""`open_dataset`, and the table of the kinds that it can open."""

from collections.abc import Iterable
from pkgutil import resolve_name

from shardmill._errors import DatasetError, UsageError
from shardmill.loaders.cache.disk import DiskCache
from shardmill.loaders.cache.fetching import open_cache
from shardmill.loaders.datasets.published.base import PublishedDataset
from shardmill.loaders.datasets.views.view import Viewable, of_partitions
from shardmill.storage.locations import Location
from shardmill.storage.retries import with_retries
from shardmill.store.versions import Version, open_version

# Each stored kind's class. They are imported on first use, because they load OpenCV or Numba.
_KINDS = {
    "images": "shardmill.loaders.datasets.published.images:PublishedImages",
    "criteo": "shardmill.loaders.datasets.published.clicks:PublishedClicks",
}


def open_dataset(
    dataset: Location,
    split: str = "train",
    *,
    columns: str | Iterable[str] | None = None,
    partitions: str | Iterable[str] | slice | None = None,
    cache_dir: Location | None = None,
    cache_limit: int | str | None = None,
) -> Viewable:
    """Open one split of a published dataset. It stays on that version whatever is published later.

    Args:
        dataset: A path or URL, optionally followed by `@` and a version number or a tag.
        split: The split to read.
        columns: The columns to read beside the image or the click, or one column's name.
        partitions: Read only these: a name, a list of names, or a slice of the split's partitions
            in their order, such as `slice(-7, None)` for the last seven.
        cache_dir: A local folder in which to keep remote data for later epochs and runs.
        cache_limit: The most that `cache_dir` may hold: bytes, or text. The default is "20GB".

    Returns:
        A `Dataset` that also has `.metadata`, `.version`, `.origin(index)`, `.table`, and
        methods that make views, such as `filter` and `holdout`. A sample is
        `(RGB uint8 image, label)`, `(image, caption)` or `((dense, category), label)`.
        With `columns`, it is a dict of "dense", "category", "label" and those columns,
        or of "image" and those columns.

    Raises:
        DatasetError: The dataset, version or split does not exist, or needs a newer shardmill.
        UsageError: A column or partition is unknown, or a cache argument cannot be used.

    Example:
        data = open_dataset("s3://bucket/photos@7", split="train")
        image, label = data[0]
    """
    names, disk = _names(columns), open_cache(cache_dir, cache_limit)
    opened = with_retries(lambda: _open(open_version(dataset), split, disk, names))
    return opened if partitions is None else of_partitions(opened, partitions)


def _names(columns: str | Iterable[str] | None) -> list[str] | None:
    if columns is None:
        return None
    is_several = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = [*columns] if is_several else [columns]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"columns is {columns!r}. Give a column's name, or a list of names.")
    return [*dict.fromkeys(map(str, names))]


def _open(
    version: Version, split: str, disk: DiskCache | None, columns: list[str] | None
) -> PublishedDataset:
    version.check_split(split)
    if version.build.kind not in _KINDS:
        raise DatasetError(f"{version.ref} is of kind {version.build.kind!r}. Upgrade shardmill.")
    opened: PublishedDataset = resolve_name(_KINDS[version.build.kind])(
        version, split, disk, columns
    )
    return opened
