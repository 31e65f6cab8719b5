"""Where a number is in the lines of one shape, and how to read it from many of them at once."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NUMBER = "number"  # the name of the figure that is the step's number
# A figure that is not finite or that other digits would make so, and the suffix that Ray adds to a line.
UNSAFE = re.compile(rb"""(?i)[:=] *["']?[-+]?(?:nan|inf(?!o))|1\.?e[-+]?111|1{40}|across cluster\]""")

_FIGURE = re.compile(rb"-?1+(?:,111)*(?:\.1+)?(?:[eE][-+]11)?(?![\d.eE]|,1)")


class Figure(NamedTuple):
    """Where a number is in the lines of a shape, and its own shape, such as `1,111.11`."""

    offset: int
    form: bytes


def figure_after(label: bytes, shape: bytes) -> Figure | None:
    """Find the number that follows a label. None unless the label matches exactly once."""
    labels = list(re.finditer(label, shape)) if label else []
    found = _FIGURE.match(shape, labels[0].end()) if len(labels) == 1 else None
    return Figure(found.start(), found[0]) if found else None


def bytes_at(text: bytes, offsets: Indices, length: int) -> NDArray[np.bytes_]:
    """Copy as many bytes from each of some offsets of a text."""
    windows = np.ndarray(len(text) - length + 1, f"S{length}", text, strides=(1,))
    return windows[offsets]


def values_at(text: bytes, offsets: Indices, form: bytes) -> Floats:
    """Read numbers that are all written in one form.

    The digits of `11:11` are one number. With up to 15 digits and no exponent, each equals what `float` gives.
    """
    digits = bytes_at(text, offsets, len(form)).view(np.uint8).reshape(-1, len(form)) - np.uint8(ord("0"))
    mantissa, _, exponent = form.lower().partition(b"e")
    values = _whole(digits[:, : len(mantissa)], mantissa) / 10.0 ** len(mantissa.partition(b".")[2])
    if exponent:
        values *= 10.0 ** _whole(digits[:, -len(exponent) :], exponent)
    return values


def seconds_of(clock: Floats) -> Floats:
    """Turn the digits of hours, minutes and seconds into seconds: 10203 is 3723."""
    hours = np.floor(clock / 10_000)
    minutes = np.floor(clock / 100) - 100 * hours
    seconds: Floats = clock - 10_000 * hours - 100 * minutes + 60 * (60 * hours + minutes)
    return seconds


def _whole(digits: NDArray[np.uint8], form: bytes) -> Floats:
    """Read each row's digits as one whole number, with the form's sign."""
    places = [10.0 ** form.count(b"1", at + 1) if byte == ord("1") else 0.0 for at, byte in enumerate(form)]
    values: Floats = np.einsum("ij,j->i", digits, places)  # unlike `@`, this starts no threads
    return -values if form.startswith(b"-") else values
