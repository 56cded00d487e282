"""`shardmill report`."""

import json
from pathlib import Path
from unittest import mock
from urllib.parse import urlparse

import pytest

import shardmill
from shardmill import publish
from tests.support.commands import cli
from tests.support.sources import (
    both_kinds,
    image_rows,
    shard,
    with_bad_images,
    write_criteo,
    write_images,
)


def fail(source, data):
    with_bad_images(source)
    with pytest.raises(shardmill.QualityError) as caught:
        publish(source, data)
    return caught.value.report


@both_kinds
def test_each_version_has_its_report(place, write):
    source, data, reports = place / "source", place / "data", []
    for seed in (0, 1):
        write(source, seed)
        reports.append(json.loads(cli("publish", source, data, "--json").out)["report"])
    assert [cli("report", f"{data}{ref}").out.strip() for ref in ("@1", "")] == reports
    assert b"This is version 1." in place.at(reports[0]).read()
    assert b"Since version 1." in place.at(reports[1]).read()


def test_a_failed_run_is_found_before_and_after_the_first_version(place):
    source, data = place / "source", place / "data"
    first = fail(source, data)
    assert cli("report", data)[:2] == cli("report", data, "--failed")[:2] == (0, f"{first}\n")
    write_images(source)
    passed = publish(source, data).report
    assert cli("report", data) == (0, f"{passed}\n", "")
    if not place.is_local:
        return  # Its times are in whole seconds.
    second = fail(source, data)
    assert cli("report", data, "--failed").out == f"{second}\n"
    ran = cli("report", data)
    assert (ran.out, "A later run failed" in ran.err) == (f"{passed}\n", True)
    listed = [line.split()[3:] for line in cli("report", data, "--all").out.splitlines()[1:]]
    assert listed == [["failed", "-", first], ["passed", "1", passed], ["failed", "-", second]]


def test_a_reports_own_location_opens_it_until_a_vacuum_deletes_it(source, data, disk):
    failed = fail(source, data)
    write_images(source)
    passed = publish(source, data).report
    for report in (failed, passed):
        assert cli("report", report, "--save", disk / "a.html") == (0, f"{disk}/a.html\n", "")
        assert (disk / "a.html").read() == disk.at(report).read()
    assert cli("report", failed, "--all").code == 2
    write_images(source, 1)
    publish(source, data)
    shardmill.vacuum(data, keep=1, grace="0s")
    for report in (failed, passed):
        assert "no longer exists. A vacuum deletes" in cli("report", report).err
    assert "does not exist" in cli("report", passed.replace(data, f"{data}-typo")).err


def test_a_run_that_fails_before_converting_has_one(source, data):
    write_images(source)
    (source / "train-00001-of-00003.parquet").remove()
    assert cli("publish", source, data).code == 1
    assert b"series_is_complete" in data.at(cli("report", data).out.strip()).read()


def test_a_plain_tree_has_one(source, data):
    write_images(source)
    result = shardmill.convert_parquet_to_imagenet_folder(source, data)
    assert cli("report", data).out == f"{result.report}\n"
    assert b"data:image/jpeg" in data.at(result.report).read()


def test_it_is_saved_and_opened_from_any_storage(place, tmp_path):
    write_criteo(place / "source")
    page = place.at(publish(place / "source", place / "data").report).read()
    for target, saved in (("new/a.html",) * 2, ("new/a.html",) * 2, ("new", "new/report.html")):
        assert (
            cli("report", place / "data", "--save", tmp_path / target).out
            == f"{tmp_path / saved}\n"
        )
        assert (tmp_path / saved).read_bytes() == page
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["a.html", "report.html"]
    with mock.patch("webbrowser.open") as browser, mock.patch("tempfile.tempdir", str(tmp_path)):
        assert cli("report", place / "data", "--open").code == 0
    assert Path(urlparse(browser.call_args.args[0]).path).read_bytes() == page


def test_mistakes_are_named_and_nothing_else_is_overwritten(source, data, disk):
    assert "No dataset is published" in cli("report", data).err
    write_images(source)
    report = publish(source, data).report
    assert "no report of a failed run" in cli("report", data, "--failed").err
    assert cli("report", f"{data}@1", "--failed").code == 2
    notes = (disk / "notes.txt").write(b"mine")
    assert (cli("report", data, "--save", notes).code, notes.read()) == (2, b"mine")
    assert cli("report", data, "--data-docs", disk).code == 2
    data.at(report).write(b"altered")
    assert "was altered" in cli("report", data, "--save", disk / "copy.html").err
    assert cli("verify", data).out == f"altered: {report}\n"


def test_data_docs_show_each_check_and_keep_names_as_text(source, data, disk):
    for name, first in (("train", "<img src=x>"), ("test", "<script>alert(1)</script>")):
        (source / f"{name}.parquet").write(shard(image_rows(len(name)), [first, "dog", "fox"]))
    assert cli("publish", source, data).code == 1
    index = disk.at(cli("report", data, "--data-docs", disk / "docs").out.strip()).read().decode()
    assert "class_names_agree" in index
    pages = (disk / "docs/validations").contents(".html")
    failed = [name.partition("/")[0] for name, page in pages.items() if b"</i> Failed" in page]
    assert failed == ["class_names_agree"]
    assert not any(b"<script>alert(1)" in page or b"<img src=x>" in page for page in pages.values())


def test_names_stay_text_in_the_terminal(source, data):
    names = ["\x1b[2Jcat", "dog\nWarning: forged", "\u202efox"]
    (source / "train.parquet").write(shard(image_rows(0), names))
    publish(source, data)
    assert r"3: \x1b[2Jcat, dog\nWarning: forged, \u202efox" in cli("show", data).out
