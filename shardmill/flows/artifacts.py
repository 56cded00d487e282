"""A flow run's artifacts. What is published never depends on whether they could be stored."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId
from prefect.client.schemas.objects import FlowRun
from prefect.logging.loggers import flow_run_logger

from shardmill._words import plain
from shardmill.flows.names import artifact_key
from shardmill.tasks.pipeline.summaries import Summary

_SUPERSEDED = "Superseded"
_MARKUP = re.compile(r"[][<>*`~|&\\@$]|(?<![^\W_])_|^[-+#=]|^[0-9]+[.)] |(?i:www\.|(https?|ftp):)")


class Artifacts:
    """The artifacts of one attempt of `run`. They can be made outside the run's own process."""

    def __init__(self, run: FlowRun, root: str) -> None:
        self._run, self.root = run, root

    def summary(self, summary: Summary, lines: Iterable[str] = ()) -> None:
        title, fields = summary[0], {"dataset": self.root, **summary[1]}
        if self._run.run_count > 1:
            fields["attempt"] = f"{self._run.run_count}, whose verdict stands"
        items = "\n".join(f"- **{name}:** {_as_text(value)}" for name, value in fields.items())
        paragraphs = [f"### {title}", items, *(_as_text(line) for line in lines if line.strip())]
        self.create("markdown", "summary", title, "\n\n".join(paragraphs))

    def table(self, name: str, description: str, rows: list[dict[str, Any]]) -> None:
        # Prefect's older UI reads each cell as Markdown.
        cells = [{k: _as_text(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows]
        self.create("table", name, description, json.dumps(cells))

    def create(self, kind: str, name: str | None, description: str, data: Any) -> UUID | None:
        """A `name` gives it a key. Prefect then keeps its history, and puts `data` in an event."""
        key = name and artifact_key(self.root, name)
        with self._client() as client:
            artifact = ArtifactCreate(
                key=key, type=kind, description=description, data=data, flow_run_id=self._run.id
            )
            return client.create_artifact(artifact).id
        return None

    def update(self, artifact: UUID, data: Any) -> None:
        with self._client() as client:
            client.update_artifact(artifact, ArtifactUpdate(data=data))

    def supersede_earlier(self) -> None:
        """Mark what the earlier attempts left, since Prefect shows all attempts together."""
        if self._run.run_count < 2:
            return
        own = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[self._run.id]))
        note = f"{_SUPERSEDED} by attempt {self._run.run_count}"
        with self._client() as client:
            for item in client.read_artifacts(artifact_filter=own):
                if not (item.description or "").startswith(_SUPERSEDED):
                    update = ArtifactUpdate(description=f"{note}: {item.description}")
                    # Prefect copies an update into an event, so leave out the report's link.
                    if item.key and item.type == "markdown":
                        update.data = f"**{note}.**\n\n{item.data}"
                    client.update_artifact(item.id, update)

    @contextmanager
    def _client(self) -> Iterator[SyncPrefectClient]:
        with get_client(sync_client=True) as client:
            try:
                yield client
            except Exception as error:
                logger = flow_run_logger(self._run)
                logger.warning("Could not store an artifact: %s", type(error).__name__)


def _as_text(value: object) -> str:
    """Quote text from the data, so that it cannot become Markdown, HTML or a link."""
    text = plain(" ".join(str(value).strip().splitlines()))
    if not _MARKUP.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
