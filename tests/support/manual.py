"""The examples in the docs, as a reader would type them."""

import re

from harness import ROOT


def blocks(page):
    """Each example's language and text. Those marked `text` are output or a synopsis."""
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text())
    return [(language, text) for language, text in found if language != "text"]


def file_name(text):
    """A block that opens with a file's name is that file."""
    return (named := re.match(r"# (\w+\.(py|yaml))\n", text)) and named[1]
