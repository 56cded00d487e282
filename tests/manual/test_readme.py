"""The README's commands and code, and the manual's, run as written but for the bucket's name."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardmill
from shardmill.features.schema_file import read_schema
from tests.support import logs, sources
from tests.support.manual import ROOT, blocks, example
from tests.support.own_logs import write_table

pytestmark = pytest.mark.slow


def shell(line, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", line],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


def commands(page, bucket):
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    return text.replace("s3://bucket", bucket).splitlines()


def test_the_readme_from_top_to_bottom(disk, s3):
    sources.write_images(disk / "photos-parquet")
    sources.write_pictures(disk / "pets", "cat/1.jpg", "dog/2.jpg")
    (disk / "one.jpg").write(sources.picture(0))
    (disk / "captions.csv").write(b"image_path,txt\none.jpg,A picture\n")
    for day in range(24):
        (disk / f"terabyte-logs/day_{day}").write(logs.log_text(logs.log_rows(day, 20)))
    for day in range(1, 5):
        sources.write_criteo(s3 / f"raw/2026-01-0{day}", day)
    write_table(disk / "raw/clicks/a.parquet", user=list("aab"))
    (disk / "deploy").copy_from(ROOT / "deploy")

    printed = {}
    for line in commands("README.md", s3):
        command = line.partition("#")[0].strip()
        if command.startswith("make"):  # CI runs these; here they would run this test again.
            assert re.search(f"^{command.split()[1]}:", (ROOT / "Makefile").read_text(), re.M)
        else:  # `serve` never returns, and has tests of its own.
            printed[command.split()[1]] = shell(command + " --check" * ("serve" in command), disk)
    assert "train 460, test 20" in printed["versions"]
    assert "is whole" in printed["verify"]
    assert b"<h1>Passed</h1>" in (disk / "report.html").read()
    assert shardmill.diff(s3 / "clicks@1", s3 / "clicks@3") == ()

    [code] = blocks("README.md", "python")
    exec(code.replace("s3://bucket", s3), trained := {})
    assert math.isfinite(trained["loss"].item())
    assert (trained["images"].shape, trained["state"]["epoch"]) == ((18, 3, 224, 224), 2)


def test_the_pages_on_click_logs_vocabularies_and_serving(disk, s3, monkeypatch):
    columns = {"price": [9.5, 1.0] * 2, "country": ["NA"] * 4, "item_id": [17, 17, 3, 4]}
    for folder in ("raw/clicks", "raw/holdout", "raw/days/2026-01-01"):
        write_table(disk / f"{folder}/a.parquet", **columns)
    for line in commands("docs/guides/click-logs.md", s3):
        shell(line, disk)
    [frozen] = [line for line in commands("docs/guides/vocabularies.md", s3) if "holdout" in line]
    assert "test 4" in shell(frozen.replace("@7", "@1"), disk)
    monkeypatch.chdir(disk)
    for page in ("click-logs", "serving"):
        [code] = blocks(f"docs/guides/{page}.md", "python")
        exec(code.replace("s3://bucket", s3), names := {})
    assert (names["dense"].tolist(), names["category"].tolist()) == ([[9.5]], [[2, 2]])
    for page in ("guides/click-logs", "reference/schema"):
        [text] = blocks(f"docs/{page}.md", "yaml")
        assert read_schema((disk / "shown.yaml").write(text.encode())).label == "clicked"


def test_the_page_on_migrating(disk, s3):
    sources.write_images(disk / "data", shards=17, others=["validation"])
    sources.write_criteo(disk / "criteo-binaries")
    *_, files = (shell(line, disk) for line in commands("docs/guides/migrating.md", s3))
    assert s3.at(files.strip()).exists()
    shardmill.publish(disk / "data", disk / "photos")
    assert len(example("docs/guides/migrating.md", "torch", dataset=disk / "photos")["batch"]) == 4
    batches = example("docs/guides/migrating.md", "grain", folder=disk / "imagenet100")["batches"]
    assert [images.shape for images, _ in batches] == [(4, 224, 224, 3)] * 25
