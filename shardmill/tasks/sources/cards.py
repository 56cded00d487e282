"""The row counts that a Hugging Face dataset card states."""

import re
from collections.abc import Collection
from contextlib import suppress

from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.split_names import standard_name

CARD = "README.md"

_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_MOST_BYTES = 2**20


def rows_on_card(listing: FileListing, keys: Collection[str]) -> dict[str, int]:
    """Return the rows by split of the configuration that holds `keys`, if a card states them."""
    if (file := listing.files.get(CARD)) is None or listing.is_selection:
        return {}
    text = listing.storage.read_range(CARD, 0, min(file.size, _MOST_BYTES))
    if not (found := _FRONT_MATTER.match(text)):
        return {}
    import yaml

    # A README may be written for other tools, so one that is not a card states nothing.
    with suppress(yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        info = yaml.safe_load(found[1])["dataset_info"]
        configs = info if isinstance(info, list) else [info]
        if len(configs) > 1:
            [folder] = {key.partition("/")[0] for key in keys}
            wanted = (folder, "default" if folder == "data" else folder)
            configs = [config for config in configs if config["config_name"] in wanted]
        return {standard_name(str(s["name"])): int(s["num_examples"]) for s in configs[0]["splits"]}
    return {}
