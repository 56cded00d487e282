"""`vacuum_flow`: retention as a Prefect flow."""

from typing import Any, cast

from prefect import flow

from shardmill._arguments import VacuumArguments
from shardmill.flows.artifacts import Artifacts
from shardmill.flows.attempts import attempt, summarize_stop
from shardmill.flows.names import run_name
from shardmill.flows.parameters import takes_parameters
from shardmill.flows.reporting import show_result
from shardmill.store.vacuum import VacuumResult, vacuum
from shardmill.tasks.pipeline.summaries import of_vacuum


@flow(
    name="shardmill-vacuum",
    flow_run_name=lambda: run_name("vacuum"),
    persist_result=False,
    on_cancellation=[summarize_stop],
    on_crashed=[summarize_stop],
)
@takes_parameters(VacuumArguments, ("dataset", "keep", "grace", "dry_run"))
def vacuum_flow(**given: Any) -> VacuumResult:
    """Expire old versions, and delete what has been expired or abandoned for the grace period."""

    def work(shown: Artifacts) -> VacuumResult:
        result = vacuum(**given)
        show_result(shown, of_vacuum(result), result.warnings)
        return result

    return cast(VacuumResult, attempt(given["dataset"], work))
