"""Whether new images fall into the classes as the earlier ones did."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill._words import percent
from shardmill.tasks.images.labels import UNLABELLED, each_label
from shardmill.tasks.model import drift
from shardmill.tasks.model.checks import Check
from shardmill.tasks.model.drift import Comparison, Shift

WARNINGS = {
    "class_shares_are_steady": "The classes have about the shares that they had",
}

_MOVED_IN_ALL = 0.1  # The share of the images that would have to change class.


def class_share_checks(pairs: Sequence[Comparison], names: Sequence[str]) -> list[Check]:
    return drift.drift_check("class_shares_are_steady", lambda pair: _shifts(pair, names), pairs)


def _shifts(pair: Comparison, names: Sequence[str]) -> Iterator[Shift]:
    """Of the classes together; and if those pass, of the one that moved most."""
    labels = [each_label(files)["label"].to_numpy() for files in (pair.old, pair.new)]
    labels = [found[found != UNLABELLED] for found in labels]
    sizes = len(labels[0]), len(labels[1])
    if not all(sizes):
        return
    classes = 1 + max(int(found.max()) for found in labels)
    counts = [np.bincount(found, minlength=classes) for found in labels]
    old, new, both = counts[0] / sizes[0], counts[1] / sizes[1], sum(counts) / sum(sizes)
    gaps = np.abs(new - old)

    def change(label: int) -> str:
        name = f"class {label}" + (f" ({names[label]!r})" if label < len(names) else "")
        return (
            f"{name} is {percent(new[label])} of {pair.where}, "
            f"and {percent(old[label])} in {pair.against}."
        )

    # With many classes and few images, two draws from one source are far apart by chance.
    by_chance = np.sqrt(both * (1 - both) * sum(1 / n for n in sizes)).sum() / 2
    limit = by_chance + max(_MOVED_IN_ALL, drift.noise_in_distance(sizes, 2))
    moved = gaps.sum() / 2
    problem = f"The class shares moved by {percent(moved)} in all: {change(int(gaps.argmax()))}"
    expected = drift.within(limit, f"class shares move by at most {percent(limit)}")
    observed = f"class shares moved by {percent(moved)}"
    yield Shift(moved, limit, expected, observed, problem, ("class", int(gaps.argmax())))
    if moved <= limit:
        # One class counts when its share has more than doubled or halved.
        limits = np.maximum(np.minimum(old, new), drift.noise_in_share(both, sizes, 2 * classes))
        label = int((gaps / limits).argmax())
        problem = f"One share more than doubled or halved: {change(label)}"
        expected = f"{drift.around(old[label], limits[label])} of images in class {label}"
        observed = f"{percent(new[label])} of images in class {label}"
        yield Shift(gaps[label], limits[label], expected, observed, problem, ("class", label))
