"""Publishing a range of days as one version."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from shardmill._errors import QualityError, SourceError, UsageError
from shardmill._spelling import option
from shardmill._words import count
from shardmill.storage.base import Storage
from shardmill.storage.locations import Location, open_storage
from shardmill.storage.s3_settings import split_settings
from shardmill.tasks.kinds import choose_reader
from shardmill.tasks.model.gaps import Gaps, blamed, gaps_text, runs_of
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.days import check_dated, on_day, options_on
from shardmill.tasks.pipeline.executors import Executor
from shardmill.tasks.pipeline.injection import injected
from shardmill.tasks.pipeline.results import BackfillResult, PublishResult
from shardmill.tasks.pipeline.run import Run
from shardmill.tasks.pipeline.unattended import unattended
from shardmill.tasks.sources.arrival import Arrival
from shardmill.tasks.sources.listing import FileListing, NotArrivedError, StillWrittenError

_SHOWN_DAYS = 5


def backfill(
    source: str,
    dataset: Location,
    days: Sequence[date],
    options: Options,
    executor: Executor,
    progress: Progress,
    *,
    arrival: Arrival,
    require_every_day: bool,
    skip_damaged: bool = False,
    test_days: int | None = None,
) -> BackfillResult:
    check_dated(source, options)
    check_test_days(test_days, days, options)
    if skip_damaged and require_every_day:
        raise UsageError(
            f"Give {option('skip_damaged', True)} or {option('require_every_day', True)}, not both."
        )
    options, names = unattended(options), [day.isoformat() for day in days]
    in_test = names[-test_days:] if test_days else []
    found = _Range(source, names, in_test, options, arrival, progress, require_every_day)
    run = Run(
        *(dataset, options, executor, progress, found.gather),
        verb="backfill",
        test_days=in_test,
        gaps=found.gaps,
        keeps_accepted=True,
    )
    while True:
        try:
            return found.result(run, run.finish())
        except (SourceError, QualityError) as error:
            damaged = {day: why for day, why in blamed(error).items() if day in found.usable}
            if not damaged or found.obstacle(without=[*damaged]) or not found.has_a_reader():
                raise
            text = gaps_text([], damaged)
            if not skip_damaged:
                offer = f"To publish the other days, give {option('skip_damaged', True)}."
                error.args = (f"{error}\n\n{text} {offer}",)
                raise
            progress.note(f"{text} Going on with the other days.")
            found.gaps.damaged.update(damaged)
            run.forget_sources()


@dataclass
class _Range:
    """The days of a backfill, as its source has them."""

    source: str
    days: Sequence[str]
    in_test: Sequence[str]
    options: Options
    arrival: Arrival
    progress: Progress
    require_every_day: bool
    gaps: Gaps = field(default_factory=Gaps)
    _listed: dict[str, FileListing | NotArrivedError] = field(default_factory=dict)

    @property
    def usable(self) -> dict[str, FileListing]:
        listed = ((day, item) for day, item in self._listed.items() if day not in self.gaps.damaged)
        return {day: item for day, item in listed if isinstance(item, FileListing)}

    def gather(self, destination: Storage) -> list[tuple[FileListing, Options]]:
        if not self._listed:
            self._list(destination)
        if obstacle := self.obstacle():
            raise SourceError(f"{obstacle} {self._missing_text()}")
        return [(listing, self._options_of(day)) for day, listing in self.usable.items()]

    def _list(self, destination: Storage) -> None:
        storages = [open_storage(on_day(self.source, date.fromisoformat(d))) for d in self.days]
        found = self.arrival.sources(
            storages, destination, self.options.exclude, self.progress.note
        )
        self._listed = dict(zip(self.days, found, strict=True))
        usable = self.usable
        self.gaps.missing.update(
            {d: str(why) for d, why in self._listed.items() if d not in usable}
        )

    def _options_of(self, day: str) -> Options:
        options = replace(self.options, as_split="test") if day in self.in_test else self.options
        return options_on(date.fromisoformat(day), options)

    def has_a_reader(self) -> bool:
        """If no day has one, the fault is in the options or the location, and not in a day."""
        for day, listing in self.usable.items():
            with suppress(SourceError):
                choose_reader(listing, self._options_of(day), injected().kinds)
                return True
        return False

    def obstacle(self, without: Sequence[str] = ()) -> str | None:
        """Say why the usable days cannot be published, if they cannot."""
        usable = self.usable.keys() - {*without}
        if not usable or (self.require_every_day and len(usable) < len(self.days)):
            return "Nothing was published."
        # Taking fewer or other days as test would silently change what a model is measured on.
        asked = option("test_days", len(self.in_test))
        if absent := {*self.in_test} - usable:
            return f"Nothing was published: {asked} needs {runs_of(absent)} for test."
        if len(usable) == len(self.in_test):
            return f"Nothing was published: {asked} leaves no day for train."
        return None

    def _missing_text(self) -> str:
        missing, listed = self.gaps.missing, self._listed.values()
        unfinished = [str(error) for error in listed if isinstance(error, StillWrittenError)]
        source, _ = split_settings(self.source)
        return " ".join(
            [
                f"{source} is missing {count(len(missing), 'day')}: {runs_of(missing)}.",
                *unfinished[:_SHOWN_DAYS],
                "Check the location, or backfill again when the data is there.",
            ]
        )

    def result(self, run: Run, result: PublishResult) -> BackfillResult:
        published = tuple(snapshot.name for snapshot in run.fresh)
        others = {*published, *result.held, *result.too_old}
        damaged = sorted(self.gaps.damaged.items())
        told = [self._missing_text()] if self.gaps.missing else []
        told += [f"{day} is damaged, and was skipped. {why}" for day, why in damaged]
        converted = {partition for partition, _ in run.converted}
        return BackfillResult(
            **vars(replace(result, warnings=(*told, *result.warnings))),
            published=published,
            current=tuple(day for day in self.usable if day not in others),
            missing=tuple(self.gaps.missing),
            damaged=tuple(day for day, _ in damaged),
            reused_days=tuple(day for day in published if day not in converted),
        )


def check_test_days(test_days: int | None, days: Sequence[date], options: Options) -> None:
    if test_days is None:
        return
    for name in ("as_split", "split_column"):
        if getattr(options, name):
            raise UsageError(f"Give {option('test_days')} or {option(name)}, not both.")
    asked = option("test_days", test_days)
    if test_days >= len(days):
        raise UsageError(
            f"{asked} leaves no day for train: the range has {count(len(days), 'day')}. "
            "Start the range earlier, or give fewer test days."
        )
    if (size := options.keep_partitions) and test_days >= size:
        raise UsageError(
            f"{asked} leaves no day for train in the window of {option('keep_partitions', size)}. "
            "Keep more partitions, or give fewer test days."
        )
