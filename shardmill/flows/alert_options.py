"""The options of the automations that watch runs. The command line needs them without Prefect."""

import re
from datetime import timedelta

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill.store.durations import duration_text, parse_duration
from shardmill.tasks.model.declarations import Declared, declare, options_class

HEARTBEAT_SECONDS = 30  # The least that Prefect allows.

_MOST_RERUNS = 20
_SHORTEST_TIMER = timedelta(seconds=10)  # Prefect's.


@options_class
class AlertOptions(Declared):
    notify: str | None = declare(
        default=None,
        help="The Prefect notification block to tell, such as slack-webhook/data-team.",
        metavar="TYPE/NAME",
    )
    reruns: int = declare(
        default=4,
        help="How many times a crashed run starts again.",
        metavar="N",
        minimum=0,
        check=lambda reruns: f"Give {_MOST_RERUNS} or fewer." if reruns > _MOST_RERUNS else None,
    )
    crash_after: str = declare(
        default="10m",
        help="How long a run may send no heartbeat before it counts as crashed.",
        metavar="TIME",
    )
    late_after: str = declare(
        default="1h",
        help="How long a run may be due without starting before that is notified.",
        metavar="TIME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # The value is not repeated, since it may be a webhook's secret URL.
        if self.notify is not None and not re.fullmatch("[a-z0-9-]+/[a-z0-9-]+", self.notify):
            raise UsageError(
                f"{option('notify')} must name a Prefect block as TYPE/NAME, such as "
                "slack-webhook/data-team. The address and its secrets go in that block."
            )
        self.check_heartbeat(HEARTBEAT_SECONDS)
        if self.time("late_after") < _SHORTEST_TIMER:
            shortest = duration_text(_SHORTEST_TIMER)
            raise UsageError(f"{option('late_after')} is too short. Give {shortest} or more.")

    def time(self, name: str) -> timedelta:
        return parse_duration(getattr(self, name), option(name))

    def check_heartbeat(self, seconds: int) -> None:
        """Refuse a `crash_after` at which one slow heartbeat would crash a healthy run."""
        if self.time("crash_after") < (least := timedelta(seconds=2 * seconds)):
            raise UsageError(
                f"{option('crash_after')} is {self.crash_after}, but runs send a heartbeat only "
                f"every {seconds}s. Give {duration_text(least)} or more."
            )
