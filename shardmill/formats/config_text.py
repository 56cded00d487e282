"""From a YAML or TOML file to plain values."""

import json
import tomllib
from typing import Any

import yaml

from shardmill._errors import UsageError

MAX_BYTES = 4 * 2**20

_QUOTE = "Put a value in quotes if it starts with * or { or @, and indent with spaces."
_NO_BREAK = "It has a no-break space, as text from a web page may. Type a plain space there."


def parse_tree(data: bytes, path: str, what: str, *, keeps_empty_keys: bool = False) -> Any:
    """`data` is the file's start, up to a byte past `MAX_BYTES`. `what` is such as "a config"."""
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is too large to be {what}. Check the path.")
    try:
        text = data.decode(json.detect_encoding(data))
        if path.lower().endswith(".toml"):
            return tomllib.loads(text)
        return yaml.load(text, _TextLoader if keeps_empty_keys else _WithoutEmptyKeys)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, and so any secret on it.
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        remedy = error.note or (_NO_BREAK if "\xa0" in text else _QUOTE)
        raise UsageError(f"{path}{line} is not valid YAML: {error.problem}. {remedy}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML text. Check the path.") from error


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
        return super().construct_mapping(node, deep)


class _WithoutEmptyKeys(_TextLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None}
