"""`vacuum_flow`: retention as a Prefect flow."""

from typing import Any

from prefect import flow, get_run_logger

from shardmill._arguments import VacuumArguments
from shardmill.flows.names import run_name
from shardmill.flows.parameters import takes_parameters
from shardmill.flows.reporting import show_summary
from shardmill.storage.locations import open_storage
from shardmill.store.vacuum import VacuumResult, vacuum
from shardmill.tasks.pipeline.summaries import of_vacuum


@flow(name="shardmill-vacuum", flow_run_name=lambda: run_name("vacuum"), persist_result=False)
@takes_parameters(VacuumArguments, ("dataset", "keep", "grace", "dry_run"))
def vacuum_flow(**given: Any) -> VacuumResult:
    """Expire old versions, and delete what has been expired or abandoned for the grace period."""
    result = vacuum(**given)
    show_summary(open_storage(given["dataset"]).root, of_vacuum(result), result.warnings)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    return result
