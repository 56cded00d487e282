"""Whether new rows look like the earlier ones: their clicks, dense values and ids."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._words import figure, percent
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.statistics import BIN_VALUES, HASHES, IdSample, dense_counts
from shardmill.tasks.model import drift
from shardmill.tasks.model.checks import ESTIMATE, Check
from shardmill.tasks.model.drift import Comparison, Shift, samples

WARNINGS = {
    "click_rate_is_steady": "The click rate is about what it was",
    "dense_values_are_steady": "Each dense column is distributed about as it was",
    "ids_are_familiar": "No column has an unusual share of unseen ids",
    "ids_stay_varied": "No column has lost half of its variety of ids",
}

# With millions of rows any difference is significant, so it must also be this large.
_CLICK_RATE_CHANGE = 0.2  # Of the earlier rate.
_DENSE_DISTANCE = 0.1  # Kolmogorov and Smirnov's.
_MORE_UNSEEN = 0.15  # Of the new rows' distinct ids.
_MOST_TURNOVER = 0.3  # Of the same: the most that the day before can excuse.
_IDS_LOST = 0.5  # Of the distinct ids that so many rows would have had.


def drift_checks(
    pairs: Sequence[Comparison], unlabelled: Collection[str], schema: Schema
) -> list[Check]:
    dense, ids = schema.names("dense"), schema.names("categorical")
    labelled = [pair for pair in pairs if pair.split not in unlabelled]
    return [
        *drift.drift_check("click_rate_is_steady", lambda pair: [_clicks(pair)], labelled),
        *drift.drift_check(
            "dense_values_are_steady", partial(_dense, dense), pairs if dense else ()
        ),
        *drift.drift_check("ids_are_familiar", partial(_ids, ids), pairs if ids else ()),
        *drift.drift_check("ids_stay_varied", partial(_variety, ids), pairs if ids else ()),
    ]


def _clicks(pair: Comparison) -> Shift:
    clicks, sizes = [pc.sum(files["clicks"]).as_py() for files in (pair.old, pair.new)], pair.sizes
    old, new = clicks[0] / sizes[0], clicks[1] / sizes[1]
    noise = drift.noise_in_share(sum(clicks) / sum(sizes), sizes, 1)
    limit = max(_CLICK_RATE_CHANGE * old, noise)
    problem = (
        f"The click rate is {percent(new)} in {pair.where}, and {percent(old)} in {pair.against}."
    )
    expected = f"click rate {drift.around(old, limit)}"
    observed = f"click rate {percent(new)} in {pair.where}"
    subject = ("clicks", pair.split, *filter(None, [pair.partition]))
    return Shift(abs(new - old), limit, expected, observed, problem, subject)


def _dense(names: Sequence[str], pair: Comparison) -> Iterator[Shift]:
    columns = len(names)
    counts, sizes = [dense_counts(files, columns) for files in (pair.old, pair.new)], pair.sizes
    used = np.flatnonzero(counts[0].any(axis=0) | counts[1].any(axis=0))
    old, new = (c[:, used].cumsum(axis=1) / n for c, n in zip(counts, sizes, strict=True))
    limit = max(_DENSE_DISTANCE, drift.noise_in_distance(sizes, columns))
    for column, at in enumerate(np.abs(new - old).argmax(axis=1).tolist() if len(used) else ()):
        edge = figure(float(BIN_VALUES[used[at]]))
        shift = abs(new[column, at] - old[column, at])
        problem = (
            f"Dense column {names[column]} moved: {percent(new[column, at])} of the rows in "
            f"{pair.where} are stored as about {edge} or less, against "
            f"{percent(old[column, at])} in {pair.against}."
        )
        expected = drift.within(limit, f"each distribution shifts by at most {percent(limit)}")
        observed = f"{names[column]} shifted by {percent(shift)}{ESTIMATE}"  # It is from bins.
        yield Shift(shift, limit, expected, observed, problem, ("dense", names[column]))


def _ids(names: Sequence[str], pair: Comparison) -> Iterator[Shift]:
    columns = len(names)
    unseen, expected, noise = _unseen(columns, pair.old, pair.new)
    if len(pair.olds) > 1:
        # Real days bring more new ids than a shuffle would: users come and go. Allow as many again.
        before, by_chance, _ = _unseen(columns, pa.concat_tables(pair.olds[:-1]), pair.olds[-1])
        expected = np.minimum(expected + np.clip(before - by_chance, 0, _MOST_TURNOVER), 1)
    is_sample = IdSample.limits_of(columns, pair.old, pair.new) < HASHES
    for column, name in enumerate(names):
        share, limit = unseen[column], expected[column] + max(_MORE_UNSEEN, noise[column])
        usual = expected[column]
        yield Shift(
            share,
            limit,
            f"at most {min(limit, 1):.0%} unseen ids in {name}, where about {usual:.0%} is usual",
            f"{share:.0%} unseen ids in {name}" + ESTIMATE * bool(is_sample[column]),
            f"About {share:.0%} of the ids in column {name} of {pair.where} are not in "
            f"{pair.against}, where {usual:.0%} would be usual.",
            ("ids", name),
        )


def _unseen(columns: int, old: pa.Table, new: pa.Table) -> tuple[Any, Any, Any]:
    """For each table, as shares of the new rows' ids: the unseen, their expectation and its noise.

    If old and new rows are alike, an id that is in c rows is in none of the old with chance p ** c,
    where p is the new rows' share of all.
    """
    both = IdSample.of(columns, old, new)
    chances = (samples(new) / max(samples(new) + samples(old), 1)) ** both.counts
    distinct = np.maximum(both.by_table(both.are_in(new)), 1)
    noise = drift.noise_in_sum(both.by_table(chances * (1 - chances)), 1, columns)
    unseen, expected = both.by_table(~both.are_in(old)), both.by_table(chances)
    noise[drift.is_too_many(unseen, expected, columns)] = 0
    return unseen / distinct, expected / distinct, noise / distinct


def _variety(names: Sequence[str], pair: Comparison) -> Iterator[Shift]:
    """A broken join leaves a column with a few ids, which are all familiar."""
    columns = len(names)
    both, (old, new) = IdSample.of(columns, pair.old, pair.new), pair.sizes
    chances = 1 - (old / (old + new)) ** both.counts
    expected, found = both.by_table(chances), both.by_table(both.are_in(pair.new))
    noise = drift.noise_in_sum(both.by_table(chances * (1 - chances)), 1, columns)
    for column in np.flatnonzero(expected).tolist():
        kept = found[column] / expected[column]
        limit = max(_IDS_LOST, noise[column] / expected[column])
        problem = (
            f"Column {names[column]} of {pair.where} has about {kept:.0%} of the distinct ids "
            f"that as many rows of {pair.against} would."
        )
        of = f"of the usual variety in {names[column]}"
        wanted = drift.within(limit, f"at least {1 - limit:.0%} {of}")
        observed = f"{kept:.0%} {of}{ESTIMATE}"  # The usual variety is itself an estimate.
        yield Shift(1 - kept, limit, wanted, observed, problem, ("ids", names[column]))
