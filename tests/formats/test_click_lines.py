import random

import numpy as np
import pytest

from shardmill.formats.click_lines import EMPTY_KEY, Grammar, parse


@pytest.mark.parametrize(
    ("line", "roles", "dense", "keys"),
    [
        (b"1,skipped,ff,-5,,7\n", (4, 5, 2, 1, 3, 0), [7, -5], [255, EMPTY_KEY]),
        (b"1,a,b\n", (2, 0, 1), [], [10, 11]),
        (b"1,3,\n", (2, 0, 1), [3, -9], []),
    ],
)
def test_a_line_may_have_any_number_of_dense_and_id_columns(line, roles, dense, keys):
    cells = len(roles)
    grammar = Grammar(len(dense), len(keys), roles, ord(","), cells, cells, 0, -9, 1000)
    lines, stop, count = parse(line, 0, 5, grammar)
    assert (stop, count, lines.faults[:, 0].tolist()) == (len(line), 1, [0])
    assert [array.tolist() for array in lines[:3]] == [[1], [dense], [keys]]


@pytest.mark.parametrize("modulo", [1, 49, 40_000_000, 2**31, 2**31 + 1, 2**32 - 1, 2**62])
def test_a_key_is_the_id_modulo_the_number_even_beside_a_multiple(modulo):
    near = (n * modulo + step for n in range(2000) for step in (-1, 0, 1))
    ids = [value for value in (*near, 2**32 - 1) if 0 <= value < 2**32]
    text = "".join(f"1,{value:08x},{value:08X}\n" for value in ids).encode()
    lines, _, _ = parse(text, 0, len(ids), Grammar(0, 2, (2, 0, 1), ord(","), 3, 3, 8, 0, modulo))
    assert lines.keys.tolist() == [[value % modulo] * 2 for value in ids]


@pytest.mark.parametrize("roles", [(4, 0, 1, 2, 3), (5, 2, 0, 3, 1, 4), (0, 1, 2, 3, 5)])
@pytest.mark.parametrize("delimiter", b"\t;|")
def test_a_plain_line_reads_as_it_does_by_the_whole_grammar(roles, delimiter):
    chance = random.Random(0)

    def cell(role):
        if role in (2, 3):
            return b"%08x" % chance.getrandbits(32)
        return b"%d" % int(chance.uniform(-0.2, 1) * 10 ** chance.randrange(11))

    def line():
        text = bytearray([delimiter]).join(cell(r) * (chance.random() < 0.8) for r in roles)
        if chance.random() < 0.7:
            at, byte = chance.randrange(len(text) + 1), chance.choice([*range(256), *b"-\r" * 20])
            text[at : at + chance.randrange(2)] = bytes([byte]).replace(b"\n", b"")
        return bytes(text) + chance.choice([b"\n", b"\r\n"])

    made = [line() for _ in range(20_000)]
    grammar = Grammar(2, 2, roles, delimiter, len(roles), len(roles), 8, -9, 1000)
    # A space is padding, which only the whole grammar skips.
    plain, padded = (
        parse(b"".join(start + text for text in made), 0, len(made), grammar)[0]
        for start in (b"", b" ")
    )
    np.testing.assert_array_equal(plain.faults[:, [0, 1, 3]], padded.faults[:, [0, 1, 3]])
    sound = plain.faults[:, 0] == 0
    assert 0.2 < sound.mean() < 0.8
    for found, expected in zip(plain[:3], padded[:3], strict=True):
        np.testing.assert_array_equal(found[sound], expected[sound])
