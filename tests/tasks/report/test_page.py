"""The report, in a real browser."""

import re

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from tests.support.browser import browser_page
from tests.support.places import Place
from tests.support.sources import (
    copy_of,
    criteo_rows,
    parquet,
    photo,
    picture,
    shard,
    write_split,
)

pytestmark = pytest.mark.slow

MARKUP = [
    '<img src="http://127.0.0.1:1/x" onerror="document.title=1">',
    "</b></figure><script>document.title=1</script>",
    '"><svg onload="document.title=1"> {{ 7 * 7 }} &amp;',
]


def report_of(*arguments, **options):
    try:
        return shardmill.publish(*arguments, **options).report
    except shardmill.QualityError as error:
        return error.report


@pytest.fixture(scope="module")
def reports(_isolated, tmp_path_factory):
    root, found = Place(str(tmp_path_factory.mktemp("reports"))), {}
    train = [(photo(row), row % 3) for row in range(9)] + [(copy_of(photo(20), format="TIFF"), 0)]
    test = [(copy_of(photo(1), (100, 75)), 1), (photo(30), 0), (photo(31), 2)]
    (root / "images/<b>train.parquet").write(shard([*train, (b"<html>", 0)], MARKUP))
    (root / "images/test.parquet").write(shard(test, MARKUP))
    found["images failed"] = report_of(root / "images", root / "a")
    found["images passed"] = report_of(root / "images", root / "a", max_rejected=1)

    captions = pa.table(
        {"image": [photo(row) for row in range(4)], "text": [*MARKUP, "x" * 100_000]}
    )
    (root / "captions/train.parquet").write(parquet(captions))
    found["captions"] = report_of(root / "captions", root / "b")

    for number, name in enumerate(["<i>day_1", "day_2", "day_3"]):
        rows = criteo_rows(number, 1000)
        rows["label"][:] = np.arange(1000) < 250 + number
        rows["label"][-1] = 7 * (number == 2)
        rows["category"][:900, 1] = 77
        write_split(root / "clicks/train", rows)
        found["Criteo failed" if number == 2 else "Criteo passed"] = report_of(
            root / "clicks", root / "c", partition=name
        )
    rows = criteo_rows(4, 1000)
    rows["label"][:], rows["category"][:, 5] = np.arange(1000) < 50, 1
    rows["category"][:900, 1] = 77
    rows["dense"][:, 7] += 500
    write_split(root / "clicks/train", rows)
    found["Criteo drifted"] = report_of(root / "clicks", root / "c", partition="day_4")
    return found


@pytest.fixture(scope="module")
def page():
    # The page's own policy is off, so that it is the markup that is tested.
    with browser_page(bypass_csp=True) as opened:
        yield opened


def section(page, title):
    return page.locator("section", has=page.locator("h2", has_text=re.compile(f"^{title}")))


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize(
    "name", ["images failed", "images passed", "captions", "Criteo failed", "Criteo passed"]
)
def test_it_asks_for_nothing_outside_itself_and_fits_the_screen(page, reports, name, width):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"file://{reports[name]}", wait_until="load")
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{reports[name]}"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script, [onerror], [onload], i").count() == 0
    assert page.inner_text("body").startswith("Failed" if "failed" in name else "Passed")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def test_what_failed_comes_before_what_passed(page, reports):
    page.goto(f"file://{reports['images failed']}")
    titles = page.locator("nav a").all_inner_texts()
    assert titles[:5] == ["Problems", "Rejected rows", "Leaks", "Passed checks", "Changes"]
    assert (
        page.locator("h2").evaluate_all("all => all.map(h => h.firstChild.data.trim())") == titles
    )
    states = [text.lower() for text in page.locator(".check .state").all_inner_texts()]
    assert [*dict.fromkeys(states)] == ["failed", "warning", "passed"]
    assert states == sorted(states, key=["failed", "warning", "passed"].index)


def test_the_rows_and_charts_that_a_check_names_come_first(page, reports):
    page.goto(f"file://{reports['Criteo drifted']}")
    assert page.locator("nav a").all_inner_texts()[:5] == [
        *("Problems", "Click rate", "Dense columns", "Sparse columns", "Passed checks")
    ]
    days = section(page, "Click rate").locator("table").last.locator("td")
    assert days.all_inner_texts()[:3] == ["Warning", "train", "day_4"]
    assert section(page, "Dense columns").locator("figcaption").first.inner_text() == "Warning I8"
    assert section(page, "Sparse columns").locator("td").all_inner_texts()[:2] == ["Warning", "C6"]


def test_estimates_are_marked_and_exact_figures_are_not(page, reports):
    def observed(name):
        return page.locator(".check", has_text=name).locator(".observed").inner_text()

    page.goto(f"file://{reports['Criteo drifted']}")
    assert observed("click_rate_is_steady") == "click rate 5% in train of partition day_4"
    for name in ("dense_values_are_steady", "ids_are_familiar", "ids_stay_varied"):
        assert observed(name).endswith("(estimate)")
    assert "in a sample" in observed("types_fit_the_values")
    dense = section(page, "Dense columns").locator(".chart").first
    assert [
        dense.locator(part).first.text_content().count("≈") for part in ("p", ".top", "title")
    ] == [3, 1, 1]
    rows = section(page, "Sparse columns").locator("tr")
    few, many = (rows.filter(has=page.get_by_text(name, exact=True)) for name in ("C1", "C4"))
    assert [row.locator(".bar").inner_text().count("≈") for row in (few, many)] == [0, 2]
    assert few.locator("td").last.inner_text().count("≈") == 3
    assert "≈" not in section(page, "Click rate").inner_text()

    page.goto(f"file://{reports['images passed']}")
    assert observed("no_leaked_images") == "1 leaked image (estimate)"
    assert section(page, "Leaks").locator("p").first.inner_text().startswith("≈\u00a01 image")


def test_every_expectation_is_there_with_its_values(page, reports):
    page.goto(f"file://{reports['images failed']}")
    stored = Place(reports["images failed"].replace("report.html", "quality.json")).json()
    assert sorted(page.locator(".check code").all_inner_texts()) == sorted(
        result["name"] for result in stored["results"]
    )
    assert all(page.locator(".check .expected, .check .observed").all_inner_texts())
    worst = page.locator(".check.failed").first.locator("code, .expected, .observed")
    assert worst.all_inner_texts() == [
        "images_decode",
        "no rows rejected for this cause",
        "1 row rejected for this cause",
    ]


def test_markup_in_a_caption_a_class_or_a_path_stays_text(page, reports):
    page.goto(f"file://{reports['captions']}")
    assert section(page, "Samples").locator("figcaption b").all_inner_texts()[:3] == MARKUP
    page.goto(f"file://{reports['images passed']}")
    assert set(section(page, "Samples").locator("figcaption b").all_inner_texts()) == set(MARKUP)
    assert section(page, "Rejected rows").locator("td").all_inner_texts()[-3:] == [
        *("<b>train.parquet", "10", "not an image: it starts with b'<html>'")
    ]


def test_it_shows_the_images(page, reports):
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"file://{reports['images passed']}")
    leaks = section(page, "Leaks")
    left, right = (image.bounding_box() for image in leaks.locator("img").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    assert leaks.locator("small:first-of-type").all_text_contents() == [
        *("train/class_001/img_00000.jpg", "test/class_001/img_00000.jpg")
    ]
    assert section(page, "Class balance").locator("td").all_inner_texts()[:4] == [
        "0",
        MARKUP[0],
        "4",
        "1",
    ]
    formats = section(page, "Sizes and formats").locator("td").all_inner_texts()
    assert formats == ["JPEG", "12 (92.3%)", "PNG", "1 (7.69%)"]
    assert "TIFF" in section(page, "Normalised images").inner_text()


def test_it_shows_the_clicks(page, reports):
    page.goto(f"file://{reports['Criteo passed']}")
    assert section(page, "Click rate").locator("td").all_inner_texts() == [
        *("train", "2,000", "501", "25.1%"),
        *("train", "<i>day_1", "1,000", "250", "25%"),
        *("train", "day_2", "1,000", "251", "25.1%"),
    ]
    assert section(page, "Dense columns").locator("svg").count() == 13
    ids = section(page, "Sparse columns").locator("tbody tr")
    assert ids.count() == 26
    assert ids.nth(0).locator("td").all_inner_texts()[:3] == ["C1", "3", "3 (100%)"]
    assert ids.nth(1).locator("td").last.inner_text().startswith("77\u00a0(≈\u00a090")
    assert "1,000 → 2,000 (+1,000)" in section(page, "Changes").inner_text()


@pytest.mark.parametrize("classes", [1000, 30_000])
def test_many_classes_with_long_names_keep_it_small(page, source, data, classes):
    names = [f"{label} {'<&>' * 300}" for label in range(classes)]
    for split, first in (("train", 0), ("validation", 500), ("test", 900)):
        rows = [(picture(first + row, (200, 200)), row) for row in range(1000)]
        (source / f"{split}.parquet").write(shard(rows, names, row_group_size=500))
    report = shardmill.publish(source, data).report
    assert len(data.at(report).read()) < 5_000_000
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"file://{report}")
    assert section(page, "Class balance").bounding_box()["height"] < 600
    assert section(page, "Class balance").locator("tbody tr").count() == 1000
