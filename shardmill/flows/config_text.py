"""From a YAML or TOML file to plain values."""

import json
import tomllib
from pathlib import Path
from typing import Any

import yaml

from shardmill._errors import UsageError

_MAX_BYTES = 4 * 2**20
_QUOTE = "Put a value in quotes if it starts with * or { or @, and indent with spaces."


def read_tree(path: str) -> dict[str, Any]:
    suffix = Path(path).suffix.lower()
    if suffix not in (".yaml", ".yml", ".toml"):
        raise UsageError(f"{path} is not a config. Its name must end in .yaml, .yml or .toml.")
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{path} is too large to be a config. Check the path.")
        text = data.decode(json.detect_encoding(data))
        tree = tomllib.loads(text) if suffix == ".toml" else yaml.load(text, _TextLoader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, and so any secret on it.
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        remedy = error.note or _QUOTE
        raise UsageError(f"{path}{line} is not valid YAML: {error.problem}. {remedy}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML text. Check the path.") from error
    if not isinstance(tree, dict):
        raise UsageError(f"{path} holds no keys. It needs `datasets`, with a section for each.")
    return tree


class _TextLoader(yaml.SafeLoader):
    """Leaves values as text, since YAML alone reads `no` as false and 010 as 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in found if tag.endswith(("null", "merge"))]
        for start, found in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is there twice",
                    problem_mark=key.start_mark,
                    note="Remove one.",
                )
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}
