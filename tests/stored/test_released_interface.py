"""A program that was written against a release keeps working."""

import ast
import importlib
import re

import pytest

import shardmill
from tests.stored import describe
from tests.support.commands import cli

INTERFACES = describe.recorded("interface.json")


def each(section):
    return [
        pytest.param(
            *(release, name, recorded),
            id=f"{release.name}-{name}",
            marks=[pytest.mark.slow] * (name in describe.FRAMEWORK_MODULES),
        )
        for release, interface in INTERFACES
        for name, recorded in interface[section].items()
    ]


def broken_calls(old, new):
    """Say why a call that fits the parameters `old` would fail or differ with `new`."""
    if old is None:
        return
    if new is None:
        yield "cannot be called"
        return
    positions = [name for name in new if new[name].startswith("POSITIONAL")]
    for at, (name, described) in enumerate(old.items()):
        kind, _, default = described.partition("=")
        if kind.startswith("VAR"):
            # Named parameters may take the place of **options. Other tests pass those.
            if kind == "VAR_POSITIONAL" and kind not in new.values():
                yield f"takes no *{name}"
        elif kind.startswith("POSITIONAL") and positions[at : at + 1] != [name]:
            yield f"{name} is not at position {at}"
        elif name not in new:
            if "VAR_KEYWORD" not in new.values():
                yield f"takes no {name}"
        elif default and new[name].partition("=")[2] != default:
            yield f"{name} is {new[name]}, and was {described}"
    for name in new.keys() - old.keys():
        if "=" not in new[name] and not new[name].startswith("VAR"):
            yield f"needs {name}"


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: 0, []),
        (lambda a, b=1, **more: 0, []),
        (lambda a, d=0, b=1, *, c=2: 0, ["b is not at position 1"]),
        (lambda a, b=1: 0, ["takes no c"]),
        (lambda a, b=1, *, c=3: 0, ["c is KEYWORD_ONLY=3, and was KEYWORD_ONLY=2"]),
        (lambda a, b=1, *, c=2, d: 0, ["needs d"]),
    ],
)
def test_the_comparison_of_signatures_finds_what_breaks_a_call(later, broken):
    earlier = describe.parameters(lambda a, b=1, *, c=2: 0)
    assert list(broken_calls(earlier, describe.parameters(later))) == broken


@pytest.mark.parametrize(("release", "name", "recorded"), each("modules"))
def test_every_public_name_takes_the_same_calls(release, name, recorded):
    module, faults = importlib.import_module(name), []
    assert recorded.keys() <= set(module.__all__)
    for item, old in recorded.items():
        value = getattr(module, item)
        found = list(broken_calls(old["parameters"], describe.parameters(value)))
        for member, parameters in old.get("members", {}).items():
            if not hasattr(value, member):
                found.append(f"has no {member}")
                continue
            now = describe.parameters(getattr(value, member))
            found += [f"{member}: {fault}" for fault in broken_calls(parameters, now)]
        found += [f"has no {f}" for f in old.get("fields", ()) if f not in describe.fields(value)]
        for base in old.get("bases", ()):
            found += [f"is no {base}"] * (base not in [cls.__name__ for cls in value.__mro__])
        faults += [f"{item}: {fault}" for fault in found]
    assert faults == []


@pytest.mark.parametrize(("release", "name", "recorded"), each("objects"))
def test_objects_keep_their_documented_attributes(release, name, recorded):
    value = describe.objects(release)[name]
    assert [attribute for attribute in recorded if attribute not in dir(value)] == []


@pytest.mark.parametrize(("release", "interface"), INTERFACES, ids=[r.name for r, _ in INTERFACES])
def test_the_releases_defaults_mean_the_same_when_they_are_spelled_out(release, interface, disk):
    parameters = interface["modules"]["shardmill"]["publish"]["parameters"]
    defaults = {n: ast.literal_eval(p.split("=")[1]) for n, p in parameters.items() if "=" in p}
    for name in ("numbered-labels", "log"):
        dataset = (disk / name).copy_from(release / "datasets" / name)
        assert not shardmill.publish(release / "sources" / name, dataset, **defaults).changed

    for name in ("partition", "train", "test"):
        del defaults[name]
    dataset = (disk / "days").copy_from(release / "datasets/rolled-back-log")
    source, day = release / "sources/rolled-back-log/{date}", "2026-01-01"
    assert shardmill.backfill(source, dataset, day, day, **defaults).current == (day,)


@pytest.mark.parametrize(("release", "name", "recorded"), each("commands"))
def test_every_command_takes_the_same_arguments_and_flags(release, name, recorded):
    # The parser refuses an unknown flag, or a value for a switch, before it acts on --help.
    given = [*recorded["switches"], *(f"{flag}=1" for flag in recorded["with_value"])]
    ran = cli(*name.split(), "--help", *given)
    assert (ran.code, ran.err) == (0, "")
    usage = ran.out.partition("\n\n")[0]
    assert re.search(".*".join(map(re.escape, recorded["arguments"])), usage, re.I | re.S), usage
    for switch in recorded["switches"]:
        assert cli(*name.split(), "--help", switch).code == 0
