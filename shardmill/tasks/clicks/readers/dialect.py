"""Tell from its first lines how a Criteo log is written: its delimiter, header and columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

from shardmill._errors import SourceError
from shardmill._words import count, some
from shardmill.features.criteo import NUMBER
from shardmill.features.criteo_names import CRITEO_DENSE, CRITEO_IDS, feature_places, series_by_size
from shardmill.tasks.clicks.readers.base import LABEL_NAMES
from shardmill.tasks.clicks.schema import CRITEO

FEATURES = CRITEO_DENSE + CRITEO_IDS
LABEL, IGNORED = FEATURES, FEATURES + 1  # Roles, after those of the features in their order.

_ROLE_NAMES = (*CRITEO.names("dense"), *CRITEO.names("categorical"), "the label")
_ROW_NUMBER_NAMES = ("id", "", "index", "unnamed: 0", "row_id")
_COUNT = re.compile(r"-?[0-9]+(\.0*)?")
_DELIMITERS = "\t,;|\x01"  # The last is Hive's.
_HEX = re.compile(r"[0-9a-f]+")
_HEADER_WITHIN_LINES = 20
_USUAL_ID_DIGITS = 8
_SHARE_OF_SHORT_LINES = 0.05  # Fewer are taken for damage, not for a writer's habit.
_MOST_SHORT_LINES = 0.9  # With more, a spare column may be the header's mistake.

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    roles: tuple[int, ...]
    header_lines: int
    drops_empty_ends: bool
    most_cells: int  # More than its roles where a delimiter ends each line.
    id_digits: int  # 0 if ids differ in length.
    names: tuple[str, ...]  # In lower case. Empty without a header.

    @property
    def spare_columns(self) -> list[str]:
        """The named columns that are neither Criteo's nor row numbers."""
        named = zip(self.names, self.roles, strict=False)
        return [name for name, role in named if role == IGNORED and name not in _ROW_NUMBER_NAMES]

    @property
    def fewest_cells(self) -> int:
        first_id = next(at for at, role in enumerate(self.roles) if CRITEO_DENSE <= role < LABEL)
        return first_id if self.drops_empty_ends else self.most_cells


def bad_cell(value: object, role: int, name: str | None = None) -> str:
    """Say why a cell cannot be read. By default its column has Criteo's usual name."""
    wanted = "a hexadecimal id" if CRITEO_DENSE <= role < LABEL else "a whole number"
    return f"has {str(value)[:40]!r} for {name or _ROLE_NAMES[role]}, not {wanted}"


def is_wide(lines: Sequence[str]) -> bool:
    """Tell whether these lines have enough cells to be a click log at all."""
    return _delimiter(lines) is not None


def sniff(url: str, lines: Sequence[str]) -> Dialect:
    delimiter = _delimiter(lines)
    if delimiter is None:
        raise SourceError(f"{url} {_why_not_wide(lines)}")
    table = [[*map(_plain, line.split(delimiter))] for line in lines]
    skipped = next((at for at, row in enumerate(table) if sum(map(bool, row)) >= CRITEO_DENSE), 0)
    header = _without_empty_end(table[skipped]) if _is_header(table[skipped]) else None
    if header is None:  # What stands above the first row is then a damaged row, not a title.
        skipped = 0
    rows = [row for row in table[skipped + bool(header) :] if any(row)]
    named = header and roles_by_name(url, header, rows)
    roles = named or _roles_by_place(url, rows)
    ids, dense = (
        [c for row in rows for c, role in zip(row, roles, strict=False) if c and role in wanted]
        for wanted in (range(CRITEO_DENSE, LABEL), range(CRITEO_DENSE))
    )
    refuse_encoded(url, dense, ids)
    short = sum(len(row) < len(roles) for row in rows)
    if IGNORED in roles and short > _MOST_SHORT_LINES * len(rows):
        raise SourceError(
            f"{url} has {len(roles)} columns by its first line, but few rows have that many, so "
            "which is which cannot be told. Correct the header."
        )
    keeps_ends = any(len(row) >= len(roles) and not row[len(roles) - 1] for row in rows)
    return Dialect(
        delimiter,
        tuple(roles),
        header_lines=skipped + bool(header),
        drops_empty_ends=not keeps_ends and short > _SHARE_OF_SHORT_LINES * len(rows),
        most_cells=max(len(roles), mode(map(len, rows)) if rows else 0),
        id_digits=_USUAL_ID_DIGITS * _mostly([len(c) == _USUAL_ID_DIGITS for c in ids], 0.95),
        names=tuple(header if header and named else ()),
    )


def _plain(cell: str) -> str:
    text = cell.strip(' "\r')
    return "" if text == "\\N" else text.lower()


def _is_fraction(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not float(cell).is_integer()


def _mostly(truths: Sequence[object], share: float = 0.5) -> bool:
    return sum(map(bool, truths)) > share * len(truths)


def _delimiter(lines: Sequence[str]) -> str | None:
    first = [line for line in lines if line.strip()][:_HEADER_WITHIN_LINES]
    counts = {mark: max((line.count(mark) for line in first), default=0) for mark in _DELIMITERS}
    best = max(counts, key=counts.__getitem__)
    has_cells = any(
        line.count(best) >= CRITEO_DENSE and line.strip(f'{best} "\r') for line in first
    )
    return best if has_cells else None


def _why_not_wide(lines: Sequence[str]) -> str:
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        return "has no rows. Copy or download it again."
    cells = max(first.count(mark) for mark in _DELIMITERS) + 1
    found = "slot:value pairs" if re.match(r"(\S+:\S+ ){3}", first) else count(cells, "column")
    return (
        f"is not a click log: it has {found}, starting {first[:40]!r}. A click log has a label, "
        "13 integers and 26 hexadecimal ids, between tabs or commas. Give the original logs. "
        "(A CSV of images needs a header with image_path.)"
    )


def _without_empty_end(row: Row) -> Row:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


def _is_header(row: Row) -> bool:
    names = [cell for cell in row if cell]
    if len(names) < CRITEO_DENSE:
        return False
    if names == [str(number) for number in range(len(names))] and len(names) >= FEATURES:
        return True  # What pandas calls columns that have no names.
    # In a row, the first cells are numbers. C1 and its like would pass for hexadecimal.
    return _mostly([not re.match(r"[-+.]?[0-9]|(na|nan|null|none)$", c) for c in row[:13] if c])


def roles_by_name(url: str, header: Row, rows: list[Row]) -> list[int] | None:
    """Return each column's role, given its name in lower case. None if those are mere numbers."""
    if max(series_by_size(header), default=0) >= FEATURES:
        return None
    if "" in header[1:] or (features := feature_places(header)) is None:
        raise SourceError(
            f"{url} is not a click log: its {len(header)} columns are {some(header)}. "
            "A click log's header names a label, I1 to I13 and C1 to C26."
        )
    roles = {at: role for role, at in enumerate(features)}
    others = {at: name for at, name in enumerate(header) if at not in roles}
    labels = [at for at, name in others.items() if name in LABEL_NAMES]
    unknown = [
        name
        for at, name in others.items()
        if name not in _ROW_NUMBER_NAMES
        or not _are_row_numbers([r[at] for r in rows if at < len(r)])
    ]
    if len(labels) > 1 or (unknown and not labels):
        raise SourceError(
            f"{url} has the columns {some([*others.values()])} beside its features, and the label "
            "cannot be told. Name that one `label`, or remove the others."
        )
    return [roles.get(at, LABEL if at in labels else IGNORED) for at in range(len(header))]


def _are_row_numbers(cells: list[str]) -> bool:
    return len(cells) < 3 or not _mostly([cell in ("0", "1") for cell in cells], 0.7)


def _roles_by_place(url: str, rows: list[Row]) -> list[int]:
    leading = _leading_columns(url, rows) if rows else 1
    if leading == 1 and rows:
        firsts = [row[0].removesuffix(".0") for row in rows]
        is_label = _mostly([cell in ("0", "1", "-1") for cell in firsts], 0.49)
        if (
            not is_label
            and len(set(firsts)) == len(firsts)
            and (len(firsts) > 2 or len(firsts[0]) > 2)
        ):
            return [IGNORED, *range(FEATURES)]  # Row numbers, as in Kaggle's test.csv.
    return [*[IGNORED, LABEL][2 - leading :], *range(FEATURES)]


def _leading_columns(url: str, rows: list[Row]) -> int:
    """Count the columns before the features: none, a label, or a row number and a label."""
    usual = mode(map(len, rows))
    widest = max(len(_without_empty_end(row)) for row in rows)
    columns = [[row[at] for row in rows if at < len(row) and row[at]] for at in range(FEATURES)]
    first_id = next(
        (at for at, cells in enumerate(columns) if _mostly([*map(_is_surely_id, cells)], 0.2)), None
    )
    if first_id is None:  # Decimal ids, which are refused next, or very few rows.
        fitting = [usual - FEATURES]
    else:
        # The first id columns may be empty in these lines, or happen to hold only digits.
        fitting = [
            n
            for n in range(first_id - CRITEO_DENSE + 1)
            if n == first_id - CRITEO_DENSE or n + FEATURES in (usual, widest)
        ]
        exact = [n for n in fitting if n + FEATURES in (usual, widest)]
        fitting = exact[-1:] if len(exact) == len(fitting) else _settled(fitting, exact, rows)
    too_wide = [len(_without_empty_end(row)) > max(fitting, default=0) + FEATURES for row in rows]
    if len(fitting) != 1 or not 0 <= fitting[0] <= 2 or _mostly(too_wide):
        where = (
            f", and its ids seem to start in column {first_id + 1}" if first_id is not None else ""
        )
        raise SourceError(
            f"{url} has {usual} columns{where}, so which is which cannot be told. A click log has "
            "a label, 13 integers and 26 hexadecimal ids: add a header, label,I1,...,C26."
        )
    return fitting[0]


def _settled(fitting: list[int], exact: list[int], rows: list[Row]) -> list[int]:
    """The ids' place says that lines are wider than any here. Are their empty ends dropped?"""
    if any(not row[-1] for row in rows):
        return exact
    before_ids = fitting[-1] + CRITEO_DENSE - 1
    holds_counts = any(len(row) > before_ids and row[before_ids] for row in rows)
    return fitting[-1:] if holds_counts or not exact else fitting


def _is_surely_id(cell: str) -> bool:
    is_padded = len(cell) == _USUAL_ID_DIGITS and cell[0] == "0"
    return bool(_HEX.fullmatch(cell)) and (is_padded or not cell.isdigit())


def refuse_encoded(url: str, dense: list[str], ids: list[str]) -> None:
    """Raise if these sample cells were already scaled or renumbered for training."""
    causes = []
    if _mostly([*map(_is_fraction, dense)], 0.2):
        causes.append(f"its dense values are scaled ({next(filter(_is_fraction, dense))})")
    is_decimal = _mostly([_COUNT.fullmatch(cell) for cell in ids], 0.99)
    if is_decimal and any(len(cell) != _USUAL_ID_DIGITS for cell in ids):
        causes.append(f"its ids are decimal ({some(ids[:3])}), not hexadecimal")
    if causes:
        raise SourceError(
            f"{url} is already encoded: {' and '.join(causes)}. Give the original click logs, "
            "or write these values as split binaries with a metadata.json."
        )
