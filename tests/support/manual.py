"""The code in the README and the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def example(page, containing, **names):
    """Run a block, and return its variables."""
    [code] = [block for block in blocks(page, "python") if containing in block]
    exec(code, names)
    return names
