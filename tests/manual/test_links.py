"""The links between the manual's pages, and from the code to the pages."""

import re

from tests.support.manual import ROOT


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, *found)
        for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
        for found in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 50
    for page, name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), (page.name, name)
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert anchor in anchors, (page.name, name, anchor)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / name for name in re.findall(r"\]\((.*?)\)", index.read_text())}
    assert linked == set(ROOT.glob("docs/**/*.md")) - {index}


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("shardmill/**/*.py"), *ROOT.glob("deploy/*"), *ROOT.glob("examples/*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
