"""What a numberer provides. This one serves the sources that need no vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardmill.store.versions import Version
from shardmill.tasks.clicks.chunks import Lookup
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.model.parts import RunTasks
from shardmill.tasks.model.plan import Plan


class Numbered(NamedTuple):
    stored: Mapping[str, str]  # The hash of the vocabulary's document, by its name.
    variants: Mapping[str, str]  # By partition: a digest of all that decides its ids.
    scratch: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Numberer:
    plan: Plan
    rules: Rules

    def prepare(self, run: RunTasks) -> Numbered:
        """Store the version's vocabulary, unless this is a dry run."""
        return Numbered({}, {})

    def vocabulary(self, folder: str, stored: Mapping[str, str]) -> Lookup | None:
        """Return the vocabulary of the version whose documents in `folder` have these hashes."""
        return None

    @property
    def lost(self) -> Version | None:
        """A rolled-back version whose ids cannot be kept."""
        return None

    @property
    def replaced_by(self) -> Version | None:
        """The version whose frozen vocabulary gives the newest version's ids to other keys."""
        return None
