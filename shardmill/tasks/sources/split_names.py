"""What the names of files and folders say of their split."""

import re
from typing import NamedTuple

from shardmill._errors import SourceError
from shardmill.tasks.sources.hive import folder_columns

SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = ("set", "data", "dataset", "split", "images", "imgs", "files", "part", "shard", "of")
_SPLIT_WORD = re.compile(f"(?:is)?({'|'.join(_SPELLINGS)})(?:{'|'.join(_FILLERS)})?")
LABEL_KEY = re.compile(r"(?i)(.*[_-])?(labels?|class|cls|category|target)([_-].*)?")
_FLAGS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
# What tells pieces apart: a UUID, a hash, a number, or the xaa of the split command.
_COUNTERS = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z])[0-9a-f]{8,}(?![a-z])|\bc?[0-9]+|[0-9]+"
    r"|^x[a-z]{2}$"
)


class Mention(NamedTuple):
    """A file or folder whose name has a split's."""

    segment: str
    splits: frozenset[str]
    is_plain: bool  # It says nothing else: train-00003.parquet, but not test_tube.parquet.

    @property
    def split(self) -> str:
        [split] = self.splits
        return split


def standard_name(name: str) -> str:
    found = _SPLIT_WORD.fullmatch(name.lower())
    return _SPELLINGS[found[1]] if found else name


def is_split_name(name: str) -> bool:
    return name.lower() in _SPELLINGS


def set_name(segment: str) -> str:
    """Reduce a name to what the pieces of one set share, such as `day` for day_7.csv.gz."""
    words = re.findall(r"[^\W\d_]+", _COUNTERS.sub(" ", segment.lower().partition(".")[0]))
    return " ".join(word for word in words if word not in _FILLERS)


def split_in_column(column: str, value: str) -> str:
    """Read a cell of a split column. A flag such as is_train is true for the split it names."""
    flag, named = _FLAGS.get(value.strip().lower()), _splits_in(column)
    if flag is None or len(named) != 1:
        return standard_name(value.strip())
    return next(iter(named)) if flag else "test" if "train" in named else "train"


def mentions(path: str, label_column: str | None = None) -> list[Mention]:
    """Return the segments that name a split, from the outermost one in."""
    found = []
    for segment in path.split("/"):
        [(key, value)] = folder_columns(segment).items() or [("", "")]
        if key == label_column or LABEL_KEY.fullmatch(key):
            continue  # label=train is a class, beside label=bus.
        is_flag = (value or "").lower() in _FLAGS and len(_splits_in(key)) == 1
        if value and (is_flag or key.lower() == "split"):
            found.append(Mention(segment, frozenset([split_in_column(key, value)]), True))
        elif splits := _splits_in(segment):
            word = _SPLIT_WORD.fullmatch(set_name(value or segment))
            found.append(Mention(segment, splits, word is not None and word[1] != "dev"))
    return found


def split_named_in(path: str) -> str | None:
    """Return the split that the innermost segment names, of those that name any."""
    for mention in mentions(path)[-1:]:
        if len(mention.splits) > 1:
            both = " and ".join(sorted(mention.splits))
            raise SourceError(f"{path} names the splits {both}. Rename it.")
        return mention.split
    return None


def _splits_in(text: str) -> frozenset[str]:
    found = map(_SPLIT_WORD.fullmatch, re.findall("[a-z]+", text.lower()))
    words = {match[1] for match in found if match}
    return frozenset(_SPELLINGS[word] for word in words - {"dev"} or words)  # "dev" means much.
