"""The kinds of dataset that shardmill publishes."""

from shardmill._errors import DatasetError, SourceError, UsageError
from shardmill.store.versions import Version
from shardmill.tasks.clicks.kind import Criteo
from shardmill.tasks.images.kind import Images
from shardmill.tasks.model.kind import Kind
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import Source

_ALL: tuple[Kind, ...] = (Images(), Criteo())
KINDS = {kind.name: kind for kind in _ALL}


def check_kind_name(asked: str | None) -> None:
    if asked is not None and asked not in KINDS:
        raise UsageError(f"--kind is {asked!r}. Give one of: {', '.join(KINDS)}.")


def kind_of(version: Version) -> Kind:
    if version.build.kind not in KINDS:
        raise DatasetError(f"{version.ref} is of kind {version.build.kind!r}. Upgrade shardmill.")
    return KINDS[version.build.kind]


def choose_kind(source: Source, options: Options) -> Kind:
    check_kind_name(options.kind)
    candidates = [KINDS[options.kind]] if options.kind else _ALL
    fitting, problems = [], []
    for kind in candidates:
        try:
            fitting += [kind] if kind.data_keys(source, options) else []
        except SourceError as error:  # Its file may be a stray, or sound, to another kind.
            problems.append(error)
    if problems and not fitting:
        raise problems[0]
    if not fitting:
        for kind in candidates:
            kind.explain_absence(source)
        absent = ", and no ".join(kind.looks_like for kind in candidates)
        raise SourceError(
            f"{source.location} holds no {absent}. "
            f"Its files include {', '.join(list(source.files)[:3])}. Check the location."
        )
    if len(fitting) > 1:
        raise SourceError(
            f"{source.location} holds {' and '.join(kind.looks_like for kind in fitting)}. "
            f"Choose with --kind {' or --kind '.join(kind.name for kind in fitting)}."
        )
    return fitting[0]
