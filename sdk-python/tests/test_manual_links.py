"""Checks that the links in the repository's Markdown files lead somewhere.

Only relative links and their anchors are checked, so these tests need no network.
"""

import functools
import re
import subprocess
from collections import Counter
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from rig import ROOT


@functools.cache
def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def markdown_files():
    """Lists the repository's Markdown files, including those not yet added to git."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [ROOT / name for name in names]


def links(page):
    """Lists the target of each link and image on a page."""
    targets = []
    for block in parse(page):
        for token in block.children or []:
            if token.type == "link_open":
                targets.append(token.attrs["href"])
            elif token.type == "image":
                targets.append(token.attrs["src"])
    return targets


def anchors(page):
    """Lists the anchors that GitHub gives to the headings of a page."""
    found = []
    earlier_uses = Counter()
    tokens = parse(page)
    for index, token in enumerate(tokens):
        if token.type != "heading_open":
            continue

        title = "".join(part.content for part in tokens[index + 1].children)
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")

        # A heading that repeats an earlier one gets a number.
        repeats = earlier_uses[anchor]
        earlier_uses[anchor] += 1
        found.append(f"{anchor}-{repeats}" if repeats else anchor)
    return found


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue

        target = page.parent / unquote(url.path) if url.path else page
        anchor = unquote(url.fragment)
        if not target.exists():
            broken.append(link)
            continue

        if anchor and target.suffix == ".md" and anchor not in anchors(target):
            broken.append(link)
    return broken


def test_every_relative_link_and_anchor_resolves():
    pages = markdown_files()
    assert ROOT / "docs/tutorial.md" in pages

    broken = []
    for page in pages:
        for link in broken_links(page):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken, "\n".join(broken)


def test_the_check_finds_a_missing_file_image_and_anchor(tmp_path):
    (tmp_path / "other.md").write_text("# Why didn't `it` fire?\n\n## Keys\n\n## Keys")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n\n"
        "[good](#top) [good](other.md#why-didnt-it-fire) [good](other.md#keys-1)\n"
        "[bad](gone.md) ![bad](gone.png) [bad](#keys) `[code](ignored.md)`\n\n"
        "| Table |\n|---|\n| [bad](other.md#top) |\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "#keys", "other.md#top"]


def test_both_tables_of_contents_list_every_page():
    index = ROOT / "docs/README.md"
    pages = set(index.parent.glob("*.md")) - {index}
    for contents in [ROOT / "README.md", index]:
        listed = {contents.parent / link for link in links(contents)}
        assert pages - listed == set(), f"{contents} leaves out these pages"
