"""Whether a version's ids are given as those of the one before were."""

from shardmill._spelling import option
from shardmill._words import some
from shardmill.tasks.clicks.numberers.base import Numberer
from shardmill.tasks.clicks.rules import Rules, summaries_of
from shardmill.tasks.model.checks import Check, Table, equal, none_of, worded


def ids_keep_their_meaning(numberer: Numberer) -> list[Check]:
    plan, rules, lost = numberer.plan, numberer.rules, numberer.lost
    if plan.head is None or (before := plan.head.metadata["rules"])["ids"] == "source":
        return []
    was = f"ids {before['ids']} and modulo {before.get('modulo')}"
    now = f"ids {rules.ids} and modulo {rules.modulo}"
    remedy = "Embeddings trained on that version do not fit. Roll back if that is not meant."
    number = plan.head.number
    problem = f"Version {number} has {was}, and this one {now}, so the numbering starts anew."
    if lost and was == now:
        was = f"the ids of version {lost.number}"
        problem = (
            f"The vocabulary of the rolled-back version {lost.number} is damaged or numbers its "
            "keys in another way, so its ids may be given to other keys."
        )
    mixes_ids = False
    if frozen := numberer.replaced_by:
        now = f"the ids of {frozen.ref}"
        problem = f"The vocabulary of {frozen.ref} lacks or changes ids that version {number} has."
        if mixes_ids := len(plan.partitions) > len(plan.incoming):
            remedy = "The other partitions have those ids. Publish this one as another dataset."
    check = Check(
        "partitions_agree_on_ids" if mixes_ids else "ids_keep_their_meaning",
        Table.of("numberings", [{"was": was, "now": now}]),
        worded(
            equal("was", "now"),
            "the same numbering",
            "the same numbering" if was == now else "another numbering",
        ),
        lambda _: problem,
        remedy,
        warning=not mixes_ids,
    )
    return [check]


def keys_are_counted_as_before(numberer: Numberer) -> list[Check]:
    """A run that forgets an option would give ids for good, and no other check would say why."""
    plan, rules = numberer.plan, numberer.rules
    stored = summaries_of(plan.head.build.partitions if plan.head and plan.incoming else ())
    changes = [_counting_changes(was, rules) for was in stored.values() if was.ids == "counted"]
    if not changes or rules.ids != "counted":
        return []
    fewest = min(changes, key=len)  # None, once a partition has been published in the new way.
    check = Check(
        "keys_are_counted_as_before",
        Table.of("counting", [{"changes": len(fewest)}]),
        none_of("changes", "change(s) in counting"),
        lambda _: f"Keys are counted in another way than in the version before: {some(fewest)}.",
        f"Every run needs the same {option('min_count')} and {option('vocabulary_from')}. "
        "Roll back if that is not meant.",
        warning=True,
    )
    return [check]


def _counting_changes(was: Rules, now: Rules) -> list[str]:
    counts = {column.name: column.min_count for column in was.id_columns}
    changes = [
        f"{column.name} has min_count {column.min_count} and had {counts[column.name]}"
        for column in now.id_columns
        if counts.get(column.name, column.min_count) != column.min_count
    ]
    if was.vocabulary_from != now.vocabulary_from:
        new, old = (rules.vocabulary_from or "every split" for rules in (now, was))
        changes.insert(0, f"they come from {new} and came from {old}")
    return changes
