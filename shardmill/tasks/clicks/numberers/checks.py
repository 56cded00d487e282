"""Whether a version's ids mean what those of the one before did."""

from shardmill.tasks.clicks.numberers.base import Numberer
from shardmill.tasks.model.checks import Check, Table, equal, worded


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
