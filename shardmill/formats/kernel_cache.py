"""Numba's cache on disk, made safe across upgrades and on a disk that fails.

Numba notices a change only to a kernel's own file. But a kernel also holds the functions and
constants that it imports, and pip leaves the cache in place when it replaces those.
"""

import hashlib
import inspect
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_INSTALLED_IN = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (shardmill[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class _NamedBySources(CompileResultCacheImpl):  # type: ignore[misc]
    """The digest goes in the files' names: Numba's index can point to a file that it has yet to
    overwrite, which would be the old kernel if the write then failed."""

    def __init__(self, function: Any) -> None:
        self.sources = _digest(Path(inspect.getfile(function)))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{self.sources}"


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Losing it costs only time. Raises RuntimeError if no folder for it is writable."""

    _impl_class = _NamedBySources

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
            kernel = self._impl.filename_base.partition("-")[0]
            for file in Path(self.cache_path).glob(f"{kernel}-*.nb[ic]"):
                if self._impl.sources not in file.name:
                    file.unlink()


@cache
def _digest(module: Path) -> str:
    """Digest Numba's version, a module, and all of shardmill that it imports at its top level."""
    total, files = hashlib.sha256(numba.__version__.encode()), [module]
    for file in files:
        source, imported = _read(file)
        total.update(source)
        files += [other for other in imported if other not in files]
    return total.hexdigest()[:16]


@cache
def _read(module: Path) -> tuple[bytes, list[Path]]:
    """Return a module's source, and the files of shardmill that it imports."""
    source = module.read_bytes()
    stems = {
        _INSTALLED_IN.joinpath(*parent.split("."), name)
        for parent, names in _IMPORT.findall(source.decode())
        for name in ("", "__init__", *re.findall(r"\w+", names))  # Any name may be a module's.
    }
    return source, sorted(file for stem in stems if (file := stem.with_suffix(".py")).is_file())
