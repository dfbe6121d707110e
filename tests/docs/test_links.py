"""What the docs point to exists: pages, headings, pictures and source paths."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_FOLDERS = "app|benchmarks|deploy|docs|migrations|model|package|scripts|tests|training|typing"
SOURCE_PATH = re.compile(rf"(?<![\w/.-])(?:{SOURCE_FOLDERS})/[\w/.-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def tokens_of(page):
    for block in blocks_of(page):
        yield block
        yield from block.children or []


def anchors_of(page):
    """As GitHub makes them from the headings."""
    blocks = blocks_of(page)
    headings = [blocks[index + 1].content for index, block in enumerate(blocks) if block.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def local_links_of(page):
    """Each link's file, and its anchor or an empty string."""
    for token in tokens_of(page):
        if token.type in ("link_open", "image"):
            address = urlsplit(token.attrs.get("href") or token.attrs["src"])
            if not address.scheme:
                file = page.parent / unquote(address.path) if address.path else page
                yield file.resolve(), address.fragment


@each_page
def test_links_lead_to_files_and_headings_that_exist(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in local_links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


@each_page
def test_source_paths_exist(page):
    code = [token.content for token in tokens_of(page) if token.type in ("code_inline", "fence")]
    missing = [path for text in code for path in SOURCE_PATH.findall(text) if not (ROOT / path).exists()]
    assert missing == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in local_links_of(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []
