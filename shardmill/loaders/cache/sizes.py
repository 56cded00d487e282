"""Cache limits, given as bytes or as text such as "50GB"."""

from contextlib import suppress

from shardmill._errors import UsageError


def bytes_in(size: float | str) -> int | None:
    """Return the number of bytes that `size` names, or None if it is not a size."""
    from pydantic import ByteSize, TypeAdapter  # Most trainers set no limit, and need not wait.

    if isinstance(size, str):
        size = size.strip().lower().removesuffix("b") + "b"  # "50G" means "50GB".
        if not ByteSize.byte_string_re.fullmatch(size):  # pydantic would take "1,000MB" as 1 byte.
            return None
    with suppress(ValueError, OverflowError):
        return int(TypeAdapter(ByteSize).validate_python(size))
    return None


def parse_size(size: float | str, name: str = "cache_limit") -> int:
    """Return a limit in bytes. `name` is the argument that the error blames."""
    if (found := bytes_in(size)) is None or found < 1:
        raise UsageError(f'{name} is {size!r}. Give bytes, or text such as "50GB".')
    return found
