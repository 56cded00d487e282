"""Keeping a dataset's automations on the server in step with its options."""

import hashlib
from collections.abc import Mapping, Sequence
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events.schemas.automations import Automation, AutomationCore
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from shardmill._errors import UsageError
from shardmill.flows.alert_options import AlertOptions
from shardmill.flows.automation_rules import PURPOSES, rules
from shardmill.flows.deployed import deployed_as
from shardmill.flows.server import check_answers

_CONFIG_TAG = "shardmill-config-"
_HEARTBEAT_VARIABLE = "PREFECT_FLOWS_HEARTBEAT_FREQUENCY"
_USUAL_HEARTBEAT_SECONDS = 180  # Prefect's default.


def check_server() -> None:
    if not (url := get_current_settings().api.url):
        raise UsageError("No Prefect server is configured. Set PREFECT_API_URL.")
    check_answers(url, "Start it, or correct PREFECT_API_URL.")


def find_block(options: AlertOptions) -> UUID | None:
    """Return the id of the block to notify. Its secrets stay on the server."""
    if options.notify is None:
        return None
    kind, name = options.notify.split("/")
    with get_client(sync_client=True) as client:
        try:
            block = client.read_block_document_by_name(name, kind, include_secrets=False)
        except ObjectNotFound:
            raise UsageError(
                f"The Prefect server has no block {options.notify} to notify. Make it under Blocks "
                "in the Prefect UI, or name one that `prefect block ls` lists."
            ) from None
    if not block.block_schema or "notify" not in block.block_schema.capabilities:
        raise UsageError(
            f"The block {options.notify} cannot notify. Name a notification block, such as one of "
            "the type slack-webhook or custom-webhook."
        )
    return block.id


def keep_for_config(
    served: Mapping[str, Sequence[UUID]],
    options: AlertOptions,
    block: UUID | None,
    *,
    restart_timers: bool,
) -> None:
    """Watch each dataset's deployments, and stop watching the datasets that left the config."""
    stored = _stored()
    # A config has no name, so a tag marks the automations that were last served together.
    tag = _CONFIG_TAG + hashlib.sha256(" ".join(sorted(served)).encode()).hexdigest()[:8]
    earlier = {each for name in served for each in _config_tags(stored.get(name, []))}
    for name, found in stored.items():
        if name not in served and earlier & _config_tags(found):
            _update(found, [])
    for name, deployments in served.items():
        wanted = _wanted(name, deployments, options, block, tag)
        _update(stored.get(name, []), wanted, restart_timers=restart_timers)


def keep_for_pool(name: str, options: AlertOptions) -> dict[str, str]:
    """Watch the deployments called `name`. Return each automation's purpose and description."""
    deployments = list(deployed_as(name).values()) if "/" not in name else []
    if not deployments:
        raise UsageError(
            f"The Prefect server has no deployment of shardmill's flows named {name!r}. "
            "Run `prefect deploy` first, or give a name that `prefect deployment ls` lists."
        )
    options.check_heartbeat(max(map(_heartbeat_seconds, deployments)))
    wanted = _wanted(name, [each.id for each in deployments], options, find_block(options))
    _update(_stored().get(name, []), wanted)
    return {each.name.rpartition(": ")[2]: each.description for each in wanted}


def remove(name: str) -> int:
    """Delete a dataset's automations, and return how many there were."""
    _update(found := _stored().get(name, []), [])
    return len(found)


def _heartbeat_seconds(deployment: DeploymentResponse) -> int:
    given = str((deployment.job_variables.get("env") or {}).get(_HEARTBEAT_VARIABLE))
    return int(given) if given.isdecimal() else _USUAL_HEARTBEAT_SECONDS


def _wanted(
    name: str, deployments: Sequence[UUID], options: AlertOptions, block: UUID | None, *tags: str
) -> list[AutomationCore]:
    return [
        AutomationCore(
            name=f"shardmill/{name}: {rule.purpose}",
            description=rule.description,
            tags=["shardmill", *tags],
            trigger=rule.trigger,
            actions=[rule.action],
        )
        for rule in rules(deployments, options, block)
    ]


def _stored() -> dict[str, list[Automation]]:
    """Return our automations by dataset. One that a user renamed or copied is the user's."""
    found: dict[str, list[Automation]] = {}
    offset = 0
    with get_client(sync_client=True) as client:
        while page := client.read_automations(offset=offset):
            offset += len(page)
            for automation in page:
                owner, _, purpose = automation.name.rpartition(": ")
                if owner.startswith("shardmill/") and purpose in PURPOSES:
                    found.setdefault(owner.removeprefix("shardmill/"), []).append(automation)
    return found


def _config_tags(automations: Sequence[Automation]) -> set[str]:
    return {tag for each in automations for tag in each.tags if tag.startswith(_CONFIG_TAG)}


def _update(
    stored: Sequence[Automation], wanted: Sequence[AutomationCore], *, restart_timers: bool = False
) -> None:
    missing = {automation.name: automation for automation in wanted}
    with get_client(sync_client=True) as client:
        for old in stored:
            if (new := missing.pop(old.name, None)) is None:
                client.delete_automation(old.id)
            # Any update makes the server forget the runs that it is timing.
            elif restart_timers or _content(old) != _content(new):
                client.update_automation(old.id, _whole(new, enabled=old.enabled))
        for new in missing.values():
            client.create_automation(new)


def _content(automation: AutomationCore) -> object:
    return automation.model_dump(include={"description", "tags", "trigger", "actions"})


def _whole(automation: AutomationCore, *, enabled: bool) -> AutomationCore:
    """Prefect's update leaves out the fields that have their defaults, even a trigger's type."""
    fields = automation.model_dump(exclude={"owner_resource"})
    return AutomationCore.model_validate(fields | {"enabled": enabled})
