"""Turn a file's bytes into text, with charset-normalizer.

Its own `best()` silently garbles files that are almost all ASCII, as ours are. So we take only a clear winner.
"""

import re
from collections.abc import Sequence

from charset_normalizer import CharsetMatch, from_bytes

_UNICODE = ("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
_SAMPLE_BYTES = 32  # small, so that one odd letter shows in the score
# The library scores each reading for "chaos". Text scores near 0, ASCII read as UTF-16 over 1, and the reverse 4.
_MOST_CHAOS_IN_UTF8 = 3.5
_MOST_CHAOS_IN_A_GUESS = 0.5


def best_reading(data: bytes, also: Sequence[str] = (), samples: int = 32) -> CharsetMatch | None:
    """Read bytes as Unicode, or in one of the code pages in `also`. `str()` of the result is the text.

    UTF-8 and a byte-order mark are always believed. Gives None when no encoding fits, or when two fit equally well.
    """
    readings = from_bytes(
        data,
        cp_isolation=[*_UNICODE, *also],
        threshold=_MOST_CHAOS_IN_UTF8,
        chunk_size=_SAMPLE_BYTES,
        steps=max(1, min(samples, len(data) // _SAMPLE_BYTES)),
        preemptive_behaviour=False,  # a comment such as `coding: cp1252` says nothing of how the file was saved
    )
    for reading in readings:
        if reading.bom or reading.encoding in ("ascii", "utf_8"):
            return reading
    guesses = [reading for reading in readings if _is_plausible(reading)]
    for guess in guesses:
        if guess.encoding == "cp932" and re.search("[\u3040-\u30ff]", str(guess)):  # kana, which no accent passes for
            return guess
    least_chaos = min((guess.chaos for guess in guesses), default=0)
    best = [guess for guess in guesses if guess.chaos == least_chaos]
    return best[0] if len(best) == 1 and least_chaos < _MOST_CHAOS_IN_A_GUESS else None


def _is_plausible(reading: CharsetMatch) -> bool:
    if reading.encoding == "cp932":  # any accented letter with the byte after it can pass for one Japanese letter
        return bool(re.search("[\u3040-\u9fff\uff00-\uffef]{2}", str(reading)))
    return " " in str(reading) or "\n" in str(reading)  # a banner of ASCII signs passes for UTF-16


def is_mostly_utf8(data: bytes) -> bool:
    """Say whether at least half of what is not ASCII is valid UTF-8, as in a UTF-8 file with a stray byte."""
    letters = re.findall(r"[^\x00-\x7f]", data.decode(errors="replace"))
    return 2 * letters.count("\ufffd") <= len(letters)


def first_line_not_utf8(data: bytes) -> int:
    """The number of the line to name in an error about a file's encoding."""
    return data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
