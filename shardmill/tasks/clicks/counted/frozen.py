"""Another version's vocabulary, used as it is."""

from dataclasses import dataclass

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.retries import with_retries
from shardmill.store.records import digest
from shardmill.store.versions import Version, open_version
from shardmill.store.vocabularies import Segment, Vocabularies, segment_path, vocabularies_of
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.model.plan import Plan

_COPIERS = 4


@dataclass(frozen=True)
class Frozen:
    version: Version
    vocabularies: Vocabularies

    @classmethod
    def open(cls, location: str) -> "Frozen":
        version = with_retries(lambda: open_version(location))
        if (found := with_retries(lambda: vocabularies_of(version))) is None:
            raise UsageError(
                f"{version.ref} has no id for unknown keys, so it cannot be the "
                f"{option('vocabulary')}. Publish it with {option('min_count', 1)} first."
            )
        return cls(version, found.model_copy(update={"rare": []}))

    def check_fits(self, rules: Rules) -> None:
        ref, theirs = self.version.ref, self.version.metadata
        if self.vocabularies.modulo != rules.modulo:
            remedy = option("modulo" if rules.modulo and self.vocabularies.modulo else "schema")
            raise UsageError(f"{ref} makes its keys in another way. Give the {remedy} that it had.")
        columns = {c["name"]: c for c in theirs["columns"] if c["role"] == "categorical"}
        for own in rules.id_columns:
            other = columns.get(own.name, {})
            if (other.get("vocabulary"), other.get("hash")) != (own.vocabulary, own.hash):
                problem = "gives other ids to" if other else "has no categorical column"
                raise UsageError(f"{ref} {problem} {own.name}. Give the schema that it had.")

    def copy_to(self, plan: Plan, own: Vocabularies) -> Vocabularies:
        """Copy the segments that `own` lacks, so that the other dataset may be deleted."""
        paths = {segment.sha256: segment.path for segment in own.segments}

        def copied(segment: Segment) -> Segment:
            if (path := paths.get(segment.sha256)) is None:
                path = segment_path(digest(segment.sha256, plan.build))
                with plan.dataset.writer(path) as append:
                    append(segment.read(self.version.storage))
            return segment.model_copy(update={"path": path})

        segments = [*ordered_map(copied, self.vocabularies.segments, _COPIERS)]
        return self.vocabularies.model_copy(update={"segments": segments})
