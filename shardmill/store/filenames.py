"""Where things are under a dataset's root. docs/reference/format.md describes each."""

from shardmill.storage import base

LOG = "_log"
VERSIONS = "versions"
SHARDS = "shards"
REPORTS = "reports"
CONVERT = ".shardmill"  # In a tree that `convert` wrote: its own log and reports.

# Nothing under these is part of a version. They may be deleted while no publish runs.
TEMPORARY = base.TEMPORARY
WORK = "_work"
RECEIPTS = f"{WORK}/parts"
PROBE = f"{WORK}/probe"
CLUSTER_PROBES = f"{WORK}/clusters"

# In each version's folder.
BUILD = "build.json"
MANIFEST = "manifest.parquet"
METADATA = "metadata.json"
QUALITY = "quality.json"
REJECTED = "rejected.parquet"
REPORT = "report.html"
STATISTICS = "statistics.parquet"
DOCUMENTS = (BUILD, MANIFEST, METADATA, QUALITY, REJECTED, REPORT, STATISTICS)
VOCABULARY = "vocabulary.parquet"  # Only where shardmill numbered Criteo's ids from 0.
VOCABULARIES = "vocabulary.json"  # Only where the ids 0 and 1 are reserved.
ANY_VOCABULARY = (VOCABULARY, VOCABULARIES)
DUPLICATES = "duplicates.parquet"  # Only where some picture is there twice.
COPY_GROUPS = "copy_groups.parquet"  # Only where images with different ids were ever copies.
COLUMNS = "columns.parquet"  # Only where images carry columns.
CORRECTIONS = "corrections.parquet"  # Only where images are relabelled or removed.
IMAGE_TABLES = (DUPLICATES, COPY_GROUPS, COLUMNS, CORRECTIONS)


def version_folder(build: str) -> str:
    return f"{VERSIONS}/{build}"


def owning_folder(path: str) -> str:
    """`versions/<build>` or `shards/<id>`: what vacuum keeps or deletes as one."""
    return "/".join(path.split("/", 2)[:2])
