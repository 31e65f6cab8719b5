"""Tell how a text file was saved, from its first bytes."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # starts with UTF-16's mark, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    # Without a mark, UTF-16 of mostly ASCII text has a zero in every other byte.
    even, odd = head[0:512:2], head[1:512:2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return name
    return "utf-8-sig"
