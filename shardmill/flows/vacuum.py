"""`vacuum_flow`: retention as a Prefect flow."""

from prefect import flow, get_run_logger

from shardmill.flows import parameters as p
from shardmill.flows.names import run_name
from shardmill.flows.reporting import show_summary
from shardmill.storage.locations import open_storage
from shardmill.store.vacuum import VacuumResult, vacuum
from shardmill.tasks.pipeline.summaries import of_vacuum


@flow(name="shardmill-vacuum", flow_run_name=lambda: run_name("vacuum"), persist_result=False)
def vacuum_flow(
    dataset: p.Dataset, keep: p.Keep, grace: p.Grace = "7d", dry_run: p.DryRun = False
) -> VacuumResult:
    """Expire old versions, and delete what has been expired or abandoned for the grace period."""
    result = vacuum(dataset, keep, grace, dry_run=dry_run)
    show_summary(open_storage(dataset).root, of_vacuum(result), result.warnings)
    for warning in result.warnings:
        get_run_logger().warning("%s", warning)
    return result
