"""The versions of the code that makes the data files."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version

from shardmill._version import __version__


@cache
def libraries() -> dict[str, str]:
    """The versions that the output's bytes can depend on."""
    found = {"shardmill": __version__}
    for name in ("pillow", "pyarrow", "simplejpeg"):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "unknown"
    return found
