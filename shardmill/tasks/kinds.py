"""The kinds of dataset, and the choice of the reader that takes a source."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from shardmill._errors import DatasetError, SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.store.versions import Version
from shardmill.tasks.clicks.kind import Clicks
from shardmill.tasks.images.kind import Images
from shardmill.tasks.model.kind import Kind
from shardmill.tasks.model.reader import Claim, Evidence, Reader
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.unread import refuse_unread

AnyKind = Kind[Options, Any, Any]  # Each kind has its own types of reader and of profile.

_ALL: tuple[AnyKind, ...] = (Images(), Clicks())
KINDS = {kind.info.name: kind for kind in _ALL}


class Match(NamedTuple):
    """A reader, its kind, and the files that it claimed."""

    kind: AnyKind
    reader: Reader[Options, Any]
    claim: Claim


def check_kind_name(asked: str | None) -> None:
    if asked is not None and asked not in KINDS:
        raise UsageError(f"{option('kind')} is {asked!r}. Give one of: {', '.join(KINDS)}.")


def kind_of(version: Version) -> AnyKind:
    if version.build.kind not in KINDS:
        raise DatasetError(f"{version.ref} is of kind {version.build.kind!r}. Upgrade shardmill.")
    return KINDS[version.build.kind]


def choose_reader(listing: FileListing, options: Options, kinds: Iterable[AnyKind]) -> Match:
    """Find the one reader with the strongest claim on the source. Its kind is the dataset's."""
    check_kind_name(options.kind)
    kinds = [kind for kind in kinds if options.kind in (None, kind.info.name)]
    matches, problems = [], []
    for kind in kinds:
        for reader in kind.readers:
            try:
                if (claim := reader.claim(listing, options)).keys:
                    matches.append(Match(kind, reader, claim))
            except SourceError as error:  # That file may be a stray, or sound, to another reader.
                problems.append(error)
    best = max((match.claim.evidence for match in matches), default=Evidence.LAST_RESORT)
    if problems and best == Evidence.LAST_RESORT:
        raise problems[0]
    if not matches:
        raise _no_reader(listing, options, kinds)
    first, *others = (match for match in matches if match.claim.evidence == best)
    if others:
        raise _several_readers(listing, [first, *others])
    options.refuse_for(first.reader.name, *first.reader.refuses)
    return first


def check_all_is_read(
    listing: FileListing, match: Match, read: Iterable[str], options: Options
) -> None:
    """Refuse a source with files that look like data, beyond those in `read` and the claim."""
    unread = match.reader.unread_data(listing, {*read, *match.claim.keys})
    if unread and options.kind:  # Choosing a kind leaves out the other kinds' files.
        for kind in (kind for kind in _ALL if kind.info.name != options.kind):
            for reader in kind.readers:
                with suppress(SourceError):
                    keys, evidence = reader.claim(listing, options)
                    theirs = {*keys} if evidence > Evidence.LAST_RESORT else ()  # A zip may be any.
                    unread = [key for key in unread if key not in theirs]
    refuse_unread(listing, unread, match.reader.name)


def _several_readers(listing: FileListing, matches: Sequence[Match]) -> SourceError:
    found = " and ".join(f"{match.reader.name} ({match.claim.keys[0]})" for match in matches)
    if len(names := dict.fromkeys(match.kind.info.name for match in matches)) > 1:
        choices = " or ".join(option("kind", name) for name in names)
        return SourceError(f"{listing.location} holds {found}. Choose with {choices}.")
    return SourceError(
        f"{listing.location} holds {found}, which may be the same rows twice. "
        f"Leave one out with {option('exclude')}, or give a quoted pattern such as 'day_*.gz'."
    )


def _no_reader(listing: FileListing, options: Options, kinds: Sequence[AnyKind]) -> SourceError:
    readers = [reader for kind in kinds for reader in kind.readers]
    reasons = []
    for reader in readers:
        try:
            reader.explain(listing, options)
        except SourceError as nearly:
            reasons.append(str(nearly))
    if reasons:
        found = "\n".join([f"{listing.location} cannot be read as it is.", *reasons])
    else:
        endings = Counter(
            posixpath.splitext(key)[1].lower() or "no ending" for key in listing.files
        )
        sorts = some([f"{ending}: {files:,}" for ending, files in endings.most_common()])
        found = (
            f"{listing.location} holds no {', and no '.join(k.info.looks_like for k in kinds)}. "
            f"It has {count(len(listing.files), 'file')} ({sorts}), such as "
            f"{', '.join(islice(listing.files, 3))}. Check the location."
        )
    forms = "".join(f"\n  {reader.description}" for reader in readers)
    return SourceError(f"{found}\nThese forms are read:{forms}")
