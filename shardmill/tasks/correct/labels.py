"""Match the labels that a user wrote to a version's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from shardmill._errors import UsageError
from shardmill._words import some
from shardmill.store.corrections import Label
from shardmill.store.versions import Version
from shardmill.tasks.correct.requests import Request
from shardmill.tasks.images.labels import UNLABELLED

_NUMBER = re.compile(r"(-?[0-9]{1,18})(\.0*)?")
_MOST_COMPARED = 50_000


def wanted_labels(head: Version, requests: Iterable[Request]) -> dict[str, tuple[Label, ...]]:
    """Return each image's new labels. In a multi-label dataset, an image has a row for each."""
    names, is_multi_label = head.metadata["class_names"], head.metadata.get("multi_label")
    if not names:
        raise UsageError(f"{head.ref} has no classes. Put the labels or captions in the source.")
    classes, found = _Classes(head.ref, names), defaultdict[str, set[int]](set)
    for request in requests:
        own = found[request.id]
        if request.label != "" or not is_multi_label:
            own.add(classes.number(request))
        if len(own) > 1 and (UNLABELLED in own or not is_multi_label):
            raise UsageError(
                f"{request.where} gives {request.id} a second label, {request.label!r}. Keep one."
            )
    return {
        id: tuple((number, "" if number == UNLABELLED else names[number]) for number in sorted(own))
        for id, own in found.items()
    }


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


class _Classes:
    def __init__(self, ref: str, names: Sequence[str]) -> None:
        self._ref, self._names = ref, names
        self._exact, self._folded = defaultdict(list), defaultdict(list)
        for number, name in enumerate(names):
            self._exact[name].append(number)
            self._folded[_folded(name)].append(number)

    def number(self, request: Request) -> int:
        """Find a class by its name or else its number, as far as the column allows either."""
        text, named = str(request.label), []
        if isinstance(request.label, str) and request.column != "class_number":
            named = self._exact.get(text) or self._folded.get(_folded(text)) or []
        found = _NUMBER.fullmatch(text)
        numbered = (
            [int(found[1])] if found and UNLABELLED <= int(found[1]) < len(self._names) else []
        )
        if request.column == "label" and named and numbered and named != numbered:
            raise UsageError(
                f"{request.where} has the label {text!r}, which is the name of class {named[0]} "
                "and also another class's number. Rename the column class_name or class_number."
            )
        if len(named) == 1:
            return named[0]
        if named:
            raise UsageError(
                f"{request.where} has the label {text!r}, which names the classes "
                f"{some([*map(str, named)])}. Give the number instead."
            )
        if numbered:
            return numbered[0]
        close = get_close_matches(text, self._names[:_MOST_COMPARED], n=1)
        raise UsageError(
            f"{request.where} has the label {text!r}, which is no class of {self._ref}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"Give a class's name ({some(self._names, shown=3)}), its number, or -1 for none."
        )
