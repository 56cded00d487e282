"""Storage on the Hugging Face Hub, read at one commit.

The Hub's filesystem keeps every listing for the life of the process. That is right only for a path
that names a commit, so reads use such a path.
"""

from functools import cached_property
from typing import Any

import fsspec

from shardmill.storage.remote import FsspecStorage
from shardmill.storage.revisions import PINS


class HubStorage(FsspecStorage):
    """Reads the current run's commit. Outside a run, it keeps to the commit that it last read."""

    _commit: str | None = None
    _has_written = False  # Each write is a commit, which later reads must see.

    @property
    def _fs(self) -> Any:
        return fsspec.filesystem("hf", skip_instance_cache=self._branch is None)

    def _at(self, key: str) -> str:
        if (branch := self._branch) is None:
            return super()._at(key)
        repository = f"{branch.repo_type}s/{branch.repo_id}"
        if (pins := PINS.get()) is not None:
            if (name := f"{repository}@{branch.revision}") not in pins:
                pins.setdefault(name, self._newest_commit(branch))
            self._commit = pins[name]
        self._commit = self._commit or self._newest_commit(branch)
        root = f"{repository.removeprefix('models/')}@{self._commit}"
        return "/".join(filter(None, (root, branch.path_in_repo, key)))

    def _to_change(self, key: str) -> str:
        self._has_written = True
        return self._at(key)

    @property
    def _branch(self) -> Any:
        """None for a bucket, which has no commits, and after a write."""
        return None if self._has_written or self._path.startswith("buckets/") else self._resolved

    @cached_property
    def _resolved(self) -> Any:
        fs = fsspec.filesystem("hf")
        try:
            return fs.resolve_path(self._path)
        except FileNotFoundError:
            fs.invalidate_cache()  # Or it would still be missing once it has been made.
            raise

    def _newest_commit(self, branch: Any) -> str:
        from huggingface_hub import HfApi, constants

        about = HfApi(self._fs.endpoint, self._fs.token).repo_info(
            branch.repo_id,
            revision=branch.revision,
            repo_type=branch.repo_type,
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
        )
        return str(about.sha)
