"""The readers of click logs. To add a format, write its module and list its reader here."""

from shardmill.tasks.clicks.readers import binaries, declared, parquet, text
from shardmill.tasks.clicks.readers.base import ClickReader

READERS: tuple[ClickReader, ...] = (
    binaries.SplitBinaries(),
    binaries.Records(),
    binaries.Arrays(),
    text.ClickLogs(),
    parquet.CriteoParquet(),
    declared.DeclaredTables(),
)
