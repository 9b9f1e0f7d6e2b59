"""The manual's pages, and their fenced snippets."""

import re
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]
PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]


class Snippet(NamedTuple):
    page: str
    line: int
    note: str  # The comment before it, if there is one.
    language: str
    code: str


def snippets(language=None):
    fenced = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
    for page in PAGES:
        text = page.read_text()
        for found in fenced.finditer(text):
            if language in (None, found[2]):
                line = text.count("\n", 0, found.start(3)) + 1
                yield Snippet(page.name, line, found[1] or "", found[2], found[3])
