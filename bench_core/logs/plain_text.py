"""Remove what a terminal or a web page adds to a log's text."""

import re

COLOUR = re.compile(rb"(?:\x1b|\\u001b|#033)\[[0-9;?]{0,40}[A-Za-z]")

_RAW_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")  # found faster, since it starts with one known byte
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


def plain_text(text: bytes) -> bytes:
    """The same lines without colours, and with ordinary spaces for no-break ones."""
    if (b"\\" in text and b"\\u001b" in text) or (b"#" in text and b"#033" in text):
        text = COLOUR.sub(b"", text)
    elif b"\x1b" in text:
        text = _RAW_COLOUR.sub(b"", text)
    if b"\xc2" in text:
        text = text.replace(_NO_BREAK_SPACE, b" ")
    return text
