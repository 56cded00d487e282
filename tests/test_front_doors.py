"""The command line, the functions, the flows and the config all follow the declared options."""

import inspect
import json
import os
import pydoc
import runpy
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import shardmill
from tests.support.commands import cli, python
from tests.support.sources import image_rows, shard

ROOT = Path(__file__).parents[1]

DECLARATION = """\
    border: str = declare(default="white", help="Frames each picture.", metavar="COLOUR")
"""
EVERY_DOOR = """
import inspect, json, runpy, sys
import shardmill
from shardmill import flows
from shardmill.flows.config import load_config
from shardmill.flows.serve import deployments
from tests.support.commands import cli

config = load_config("config.yaml").datasets["a"]
seen = {
    "help": [cli(name, "--help").out for name in ("publish", "backfill")],
    "defaults": [
        inspect.signature(function).parameters["border"].default
        for function in (shardmill.publish, shardmill.backfill)
    ],
    "docstring": shardmill.publish.__doc__,
    "forms": [
        flow.parameters.properties["border"]["description"]
        for flow in (flows.publish_flow, flows.backfill_flow)
    ],
    "deployed": [d.parameters.get("border") for d in deployments("a", config)],
    "page": runpy.run_path(sys.argv[1])["page"](),
    "unset": shardmill.publish("source", "data", prefect=False).changed,
    "set": cli("publish", "source", "data", "--border", "black", "--dry-run").out,
}
print(json.dumps(seen))
"""


@pytest.mark.slow
def test_one_new_declaration_reaches_every_front_door(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/train.parquet").write_bytes(shard(image_rows(0)))
    shardmill.publish(tmp_path / "source", tmp_path / "data", prefect=False)
    config = "datasets: {a: {source: source, destination: data, publish: {border: red}}}"
    (tmp_path / "config.yaml").write_text(config)
    # The copy is first on the path of a process that starts in its folder.
    shutil.copytree(ROOT / "shardmill", tmp_path / "shardmill")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    file = tmp_path / "shardmill/tasks/images/options.py"
    assert "border" not in inspect.signature(shardmill.publish).parameters, "Make up another name"
    file.write_text(file.read_text().replace("    resize:", DECLARATION + "    resize:"))

    ran = python(EVERY_DOOR, ROOT / "docs/reference/make_options.py", cwd=tmp_path)
    assert ran.code == 0, ran.err
    seen = json.loads(ran.out)
    for text in seen["help"]:
        assert "--border COLOUR" in text.split("Options for images:")[1]
    assert seen["defaults"] == ["white", "white"]
    assert "border: Frames each picture." in seen["docstring"]
    assert seen["forms"] == ["Frames each picture."] * 2
    assert seen["deployed"] == ["red", "red", None]
    assert "| `border` | `--border COLOUR` | `'white'` | yes |" in seen["page"]
    assert seen["unset"] is False
    assert seen["set"].startswith("Dry run: this would publish version 2")


def test_the_reference_page_is_current():
    made = runpy.run_path(str(ROOT / "docs/reference/make_options.py"))
    assert made["PAGE"].read_text() == made["page"](), "Run python docs/reference/make_options.py"


def test_help_groups_the_flags_by_kind():
    sections = {part.split(":")[0]: part for part in cli("publish", "--help").out.split("\n\n")}
    assert "--max-rejected N|N%" in sections["Options for every kind"]
    assert "--validate decode|header" in sections["Options for images"]
    assert "--modulo N" in sections["Options for click logs"]
    assert "--modulo" not in sections["Options for images"]


@pytest.mark.parametrize(
    "name", ["publish", "backfill", "drop", "convert_parquet_to_imagenet_folder"]
)
def test_python_help_describes_every_argument(name):
    function = getattr(shardmill, name)
    described = pydoc.render_doc(function).split("Args:")[1]
    names = inspect.signature(function).parameters.keys() - {"partitions"}
    assert [name for name in names if f" {name}: " not in described] == []
    assert "workers: How many parts are converted at once." in described


def test_an_unknown_argument_is_a_type_error():
    with pytest.raises(TypeError, match=r"publish\(\) got an unexpected keyword argument 'size'"):
        shardmill.publish("a", "b", size=1)
    with pytest.raises(TypeError, match=r"backfill\(\) got an unexpected keyword argument 'test'"):
        shardmill.backfill("{date}", "b", "2026-01-01", "2026-01-02", test=1)


def test_each_front_door_spells_an_error_its_own_way():
    with pytest.raises(shardmill.UsageError, match=r"^`max_rejected` is 'few'"):
        shardmill.publish("a", "b", max_rejected="few")
    assert "Error: --max-rejected is 'few'" in cli("publish", "a", "b", "--max-rejected", "few").err
    ran = cli(
        *("convert", "--parquet_dir", "a", "--output-dir", "b"),
        *("--text-column", "caption", "--unlabelled"),
    )
    assert "only one of --text-column and --unlabelled" in ran.err


PROGRAM = """
import pathlib, shardmill
shardmill.publish(source="a", dataset=pathlib.Path("b"), train=range(3), prefect=False).version
shardmill.convert_parquet_to_imagenet_folder("a", "b", 0, 3, "c", workers=2).rows
shardmill.publish("a", "b", resize="big")
shardmill.backfill("a", "b", "2026-01-01", "2026-01-02", resise=3)
"""


@pytest.mark.slow
def test_a_type_checker_sees_the_arguments():
    from mypy import api

    # Without their libraries, which take a minute to read, our modules have errors of their own.
    flags = ["--config-file=", "--no-site-packages", "--follow-imports=silent"]
    with chdir(ROOT):
        out, _, _ = api.run([*flags, f"--cache-dir={os.devnull}", "-c", PROGRAM])
    wrong_type, wrong_name = (line for line in out.splitlines() if ": error: " in line)
    assert 'Argument "resize" to "publish" has incompatible type "str"' in wrong_type
    assert 'Unexpected keyword argument "resise" for "backfill"' in wrong_name
