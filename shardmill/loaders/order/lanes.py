"""The shuffle of a dataset that is read in blocks. It is compiled, since batches are large.

    global batch   | lane 0 | lane 1 | ... |       a rank takes neighbouring lanes
    the sequence   | lane 0: window, window, ... | lane 1: ... | ... | last short batch |

The blocks are permuted into one sequence. Each lane reads its own stretch of that sequence, and
shuffles it one window at a time. So every read is a whole block, the ranks need different blocks,
and each global batch mixes all the lanes.
"""

import numpy as np

from shardmill.formats.jit import inline, kernel, leading_zeros
from shardmill.loaders.order.permutation import (
    FEWEST_BITS,
    GOLDEN,
    MIX_1,
    MIX_2,
    ROUNDS,
    Indices,
    key_of,
)

LANES = 64
_REMEMBERED = 16  # Permuted block numbers to keep: neighbouring rows come from the same few.

_GOLDEN, _MIX_1, _MIX_2 = (number - 2**64 for number in (GOLDEN, MIX_1, MIX_2))  # As int64.


def shuffle_in_lanes(
    positions: Indices, file_rows: Indices, block_rows: int, in_play: int, batch: int, key: int
) -> Indices:
    size = int(file_rows.sum())
    # Every file's whole blocks are counted first and their ends last, so blocks stay aligned.
    firsts, ends = np.cumsum(file_rows) - file_rows, file_rows % block_rows
    lengths = np.concatenate([file_rows - ends, ends])
    starts = np.cumsum(lengths) - lengths
    shifts = np.concatenate([firsts, firsts + file_rows - ends]) - starts
    # The files' ends together leave one short block. The key decides where it goes.
    short_at = key_of("short block", key) % (size // block_rows + 1) * block_rows

    rows = places_in_lanes(positions, size, block_rows, in_play, batch, key)
    seen = np.full((_REMEMBERED, 2), -1)
    _through_blocks(rows, size, block_rows, short_at, _signed(key), seen, starts, shifts)
    return rows


def places_in_lanes(
    positions: Indices, size: int, block_rows: int, in_play: int, batch: int, key: int
) -> Indices:
    """Return each position's place in the sequence of permuted blocks."""
    places = positions.astype(np.int64)
    _through_lanes(places, size, batch, in_play // min(LANES, batch) * block_rows, _signed(key))
    return places


def _signed(key: int) -> int:
    return key - (key >> 63 << 64)


@inline
def _shifted(word: int, bits: int) -> int:
    return np.int64(np.uint64(word) >> np.uint64(bits))  # type: ignore[return-value]


@inline
def _scramble(word: int) -> int:
    word = (word ^ _shifted(word, 30)) * _MIX_1
    word = (word ^ _shifted(word, 27)) * _MIX_2
    return word ^ _shifted(word, 31)


@inline
def _round(half: int, key: int, step: int, bits: int) -> int:
    mixed = (half + key + (step << 56)) * _GOLDEN
    return _shifted((mixed ^ _shifted(mixed, 29)) * _MIX_1, 64 - bits)


@inline
def _bits_for(size: int) -> int:
    return max(64 - leading_zeros(size - 1 | 1), FEWEST_BITS)


@inline
def _feistel(value: int, bits: int, key: int) -> int:
    low_bits = bits >> 1
    high, low = value >> low_bits, value & ((1 << low_bits) - 1)
    for step in range(0, ROUNDS, 2):
        high ^= _round(low, key, step, bits - low_bits)
        low ^= _round(high, key, step + 1, low_bits)
    return high << low_bits | low


@inline
def _permute(value: int, size: int, key: int) -> int:
    """`permutation.permute`, for one value."""
    key, bits = _scramble(key), _bits_for(size)
    while True:
        value = _feistel(value, bits, key)
        if value < size:
            return value


@inline
def _permute_run(out: Indices, start: int, size: int, key: int) -> None:
    """Permute the values from `start` on. The first loop has no branch, so it is vectorised."""
    scrambled, bits = _scramble(key), _bits_for(size)
    for at in range(len(out)):
        out[at] = _feistel(start + at, bits, scrambled)
    for at in range(len(out)):
        if out[at] >= size:
            out[at] = _permute(out[at], size, key)


@kernel
def _through_lanes(places: Indices, size: int, batch: int, window_rows: int, key: int) -> None:
    steps, lanes, at = size // batch, min(LANES, batch), 0
    while at < len(places):
        step, slot = divmod(places[at], batch)
        if step == steps:
            first, lane, window, along, length = steps * batch, lanes, 0, slot, size - steps * batch
            room = length - along
        else:
            lane = (slot * lanes + lanes - 1) // batch
            first_slot = lane * batch // lanes
            width = (lane + 1) * batch // lanes - first_slot
            along = step * width + slot - first_slot
            # Staggered, so that the lanes do not all want new blocks at the same step.
            stagger = lane * (window_rows // lanes)
            window = (along + stagger) // window_rows
            begin = max(window * window_rows - stagger, 0)
            length = min((window + 1) * window_rows - stagger, steps * width) - begin
            first, along = steps * first_slot + begin, along - begin
            room = min(first_slot + width - slot, length - along)
        # The positions that follow in the same lane and window share all of that.
        count = 1
        while count < min(room, len(places) - at) and places[at + count] == places[at] + count:
            count += 1
        run = places[at : at + count]
        _permute_run(run, along, length, _scramble(window * (LANES + 1) + lane) ^ key)
        for row in range(count):
            run[row] += first
        at += count


@kernel
def _through_blocks(
    places: Indices,
    size: int,
    block_rows: int,
    short_at: int,
    key: int,
    seen: Indices,
    starts: Indices,
    shifts: Indices,
) -> None:
    whole, short = divmod(size, block_rows)
    for at in range(len(places)):
        place = places[at]
        if short_at <= place < short_at + short:
            places[at] = whole * block_rows + place - short_at
        else:
            block, within = divmod(place - short * (place >= short_at), block_rows)
            slot = block % _REMEMBERED
            if seen[slot, 0] != block:
                seen[slot, 0], seen[slot, 1] = block, _permute(block, whole, key)
            places[at] = seen[slot, 1] * block_rows + within
        places[at] += shifts[last_at_most(starts, places[at])]


@inline
def last_at_most(values: Indices, value: int) -> int:
    """Search ascending values, the first of which is at most `value`, with no branch to guess."""
    low, count = 0, len(values)
    while count > 1:
        half = count >> 1
        low, count = low + (half & ~(value - values[np.uint64(low + half)] >> 63)), count - half
    return low
