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
