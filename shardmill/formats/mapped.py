"""Arrays that lie in a file, so that only the pages in use take memory."""

import mmap
import os
import tempfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill._errors import StorageError
from shardmill._words import size_text


def in_temporary_file(sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
    """Return zeroed arrays of these sizes. Their file has no name, and goes when they do."""
    total = sum(sizes) + 1
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(total)
            if hasattr(os, "posix_fallocate"):  # Otherwise a full disk would kill the process.
                os.posix_fallocate(file.fileno(), 0, total)
            data = np.frombuffer(mmap.mmap(file.fileno(), total), np.uint8)
    except OSError as error:
        raise StorageError(
            f"The vocabulary needs {size_text(total)} in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with more room."
        ) from error
    return np.split(data, np.cumsum(sizes))[:-1]
