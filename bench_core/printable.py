"""Make anyone's text safe to show, in a terminal or a message."""

import re

# Terminal codes, control characters but for tab and newline, what reverses the text after it, and lone surrogates.
UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
