"""Choose where a flow's tasks run. Dask is optional, so it is imported only if it is asked for."""

from shardmill.flows.executor import PrefectExecutor


def executor_for(cluster: str | None) -> PrefectExecutor:
    if cluster is None:
        return PrefectExecutor()
    from shardmill.flows.cluster import PrefectClusterExecutor

    return PrefectClusterExecutor(cluster)
