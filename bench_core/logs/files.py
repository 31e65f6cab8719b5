"""Open logs as they arrive: files, folders or standard input, gzipped or not, in any of the usual encodings."""

import codecs
import os
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import IO

from bench_core.errors import BadInput
from bench_core.logs import cloud_logging
from bench_core.logs.model import Log
from bench_core.logs.plain_text import COLOUR
from bench_core.logs.reader import LogReader
from bench_core.logs.registry import KNOWN_FORMATS, PARSERS
from bench_core.logs.timestamps import date_of_epoch, date_of_line
from bench_core.secrecy import Hide
from bench_core.text import best_reading

STDIN = Path("-")
MAX_FILES = 10_000
MAX_BYTES = 64 << 30  # of one file, unpacked
CHUNK_BYTES = 2 << 20

_HEAD_BYTES = 1 << 16
_LEAST_MEMBER_BYTES = 20  # of a gzip: its header and its checksum
_DATED_BYTES = 1 << 20  # a config block without timestamps may come first
_WALL_TIME = struct.Struct("<13xd")  # the first field of an event file's first record
_ENCODING_SAMPLE_BYTES = (1024, 64, 4)  # a shorter one may end before the damage, or before half a letter
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]")


def read_logs(paths: Sequence[Path], hide: Hide | None = None, step_pattern: str | None = None) -> Log:
    """Read files and folders that together are the log of one run."""
    reader = LogReader(hide=hide, step_pattern=step_pattern)
    for path in log_files(paths):
        with opened(path) as file:
            read_stream(file, str(path), reader)
    return require_recognised(reader.log(), paths, step_pattern)


def require_recognised(log: Log, paths: Sequence[Path], step_pattern: str | None = None) -> Log:
    """Return the log, or raise `BadInput` if it shows nothing in a known format."""
    if log.recognised:
        return log
    names = ", ".join("standard input" if path == STDIN else str(path) for path in paths)
    empty = all(path.is_file() and not path.stat().st_size for path in paths)
    found = "is empty" if empty else "shows no training step, compilation or failure in a known format"
    advice = (
        f"The known formats are: {KNOWN_FORMATS}. "
        "For any other, describe its step lines with `step_pattern` in a suite, or `bench mfu --step-pattern`."
    )
    if step_pattern is not None and not empty:
        found = "shows no training step that the step pattern matches"
        advice = f"Its last line is: {log.last_lines[-1]}" if log.last_lines else ""
    raise BadInput(f"{names} {found}. {advice} {log.left_out or ''}".strip())


def log_files(paths: Sequence[Path]) -> list[Path]:
    """List the files that these paths name, in the order to read them.

    Event files come first: the first report of a step stands, and theirs is not rounded.
    """
    files: list[Path] = []
    for path in paths:
        found = _walk(path) if path != STDIN and path.is_dir() else [path]
        for file in found:
            files.append(file)
            if len(files) > MAX_FILES:
                raise BadInput(f"{path} holds more than {MAX_FILES:,} files. Give the folder of one run's logs.")
    return sorted(dict.fromkeys(files), key=lambda file: "tfevents" not in file.name)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or standard input for `-`, as bytes. An error of the system becomes `BadInput`."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            yield file
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error


def read_stream(file: IO[bytes], name: str, reader: LogReader) -> None:
    """Feed one open file to a reader, whatever its packing, encoding and kind.

    A binary file that is no event file adds nothing, so a run's folder may also hold its checkpoints.
    """

    def damaged(loss: str) -> None:
        reader.run.damaged_files[name] = reader.hide(f"{name} is damaged: {loss}.")  # the last is the one that ends it

    head, chunks = _peek(unpacked(file, name, damaged))
    if _is_event_file(head):
        from bench_core.logs.formats.tensorboard import read_events  # protobuf is slow to import

        read_events(chunks, reader.stream(name), reader.hide, damaged)
    elif is_log(head):
        head, chunks = _peek(_as_utf8(chunks, _encoding(head)))
        for parser in PARSERS:
            if parser.document and parser.document.starts(head):
                text = cloud_logging.whole_text(chunks, name, "a file of this kind", "Give a part of it.")
                parser.document.read(reader.hide(text), reader.stream(name))
                return
        if cloud_logging.is_export(head):
            stream = reader.stream(name)
            chunks = cloud_logging.export_as_text(
                chunks, name, lambda entry, why: stream.unreadable(reader.hide(entry), why)
            )
        for chunk in chunks:
            reader.feed(name, chunk)
        reader.close(name)


def as_text(file: IO[bytes], name: str) -> Iterator[bytes] | None:
    """Give a log's text in UTF-8, whatever its packing and encoding. An event file, or another binary one, has none."""
    head, chunks = _peek(unpacked(file, name))
    return _as_utf8(chunks, _encoding(head)) if is_log(head) and not _is_event_file(head) else None


def first_date(path: Path) -> date | None:
    """The date of a log file's first timestamp that has a year, or None if its first mebibyte holds none.

    A written time keeps its own timezone's date, and one in seconds since 1970 gets UTC's. An export is read whole,
    since its first line may come last.
    """
    with opened(path) as file:
        head, chunks = _peek(unpacked(file, str(path), lambda loss: None))
        if _is_event_file(head):
            return date_of_epoch(_WALL_TIME.unpack_from(head)[0]) if len(head) >= _WALL_TIME.size else None
        if not is_log(head):
            return None
        head, chunks = _peek(_as_utf8(chunks, _encoding(head)))
        if cloud_logging.is_export(head):
            chunks = cloud_logging.export_as_text(chunks, str(path), lambda entry, why: None)
        start, _ = _peek(chunks, _DATED_BYTES)
    lines = COLOUR.sub(b"", start).decode(errors="replace").replace("\0", "").splitlines()
    return next(filter(None, map(date_of_line, lines)), None)


def is_log(head: bytes) -> bool:
    """Whether a file that starts so is text or an event file."""
    sample = head[:_HEAD_BYTES].decode(_encoding(head), errors="replace").strip("\0")  # rotation leaves zeros
    return _is_event_file(head) or len(_NOT_TEXT.findall(sample)) <= 0.3 * len(sample)


def _encoding(head: bytes) -> str:
    """The encoding in which to stream a log. One with damaged bytes is read as UTF-8, and loses only those."""
    for size in _ENCODING_SAMPLE_BYTES:
        whole_units = min(len(head), size) // 4 * 4
        if reading := best_reading(head[:whole_units].replace(b"\x1b", b" ")):  # the library takes colours for damage
            return "utf_8" if reading.encoding == "ascii" else reading.encoding
    return "utf_8"


def _is_event_file(head: bytes) -> bool:
    return head[12:13] == b"\t" and b"brain.Event" in head[:64]


def unpacked(file: IO[bytes], name: str, damaged: Callable[[str], None] | None = None) -> Iterator[bytes]:
    """Read a file in chunks, and unzip them if it is gzipped.

    A gzip that is cut short just ends. One that is damaged gives what comes before the damage, and then tells
    `damaged` what was lost, or without that raises `BadInput`.
    """
    head, chunks = _peek(iter(lambda: file.read(CHUNK_BYTES), b""))
    if head.startswith(b"\x1f\x8b"):
        chunks = _gunzipped(chunks)
    size = 0
    try:
        for chunk in chunks:
            size += len(chunk)
            if size > MAX_BYTES:
                raise BadInput(f"{name} is larger than {MAX_BYTES >> 30} GiB. Give a part of it.")
            yield chunk
    except zlib.error:
        loss = f"its gzip fails after {size:,} bytes, so any rest is lost and what was read may be wrong"
        if damaged is None:
            raise BadInput(f"{name} is damaged: {loss}. Copy it again.") from None
        damaged(loss)


def _gunzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Unzip chunks. Unlike the gzip module, this gives all that came before a cut, or before a `zlib.error`."""
    member = zlib.decompressobj(wbits=31)
    for chunk in chunks:
        while chunk:
            if member.eof:
                chunk = chunk.lstrip(b"\0")  # zeros may pad a member
                if len(chunk) < _LEAST_MEMBER_BYTES and not chunk.startswith(b"\x1f"):
                    break  # such as a line's end that a copy has added
                member = zlib.decompressobj(wbits=31)
            before = member.copy()
            try:
                yield member.decompress(chunk, CHUNK_BYTES)
            except zlib.error:
                yield _up_to_damage(before.decompress, chunk)
                raise
            chunk = member.unused_data if member.eof else member.unconsumed_tail
    yield member.flush()


def _up_to_damage(decompress: Callable[[bytes], bytes], chunk: bytes) -> bytes:
    """Unzip a damaged chunk a byte at a time, since a call that fails gives none of its output."""
    data = bytearray()
    with suppress(zlib.error):
        for at in range(len(chunk)):
            data += decompress(chunk[at : at + 1])
    return bytes(data)


def _as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf_8":
        return chain([next(chunks, b"").removeprefix(codecs.BOM_UTF8)], chunks)
    return (text.encode(errors="replace") for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def _peek(chunks: Iterator[bytes], size: int = _HEAD_BYTES) -> tuple[bytes, Iterator[bytes]]:
    """Give the first bytes of some chunks, and all the chunks again."""
    first = b""
    while len(first) < size and (chunk := next(chunks, None)) is not None:
        first += chunk
    return first[:size], chain([first], chunks)


def _walk(folder: Path) -> Iterator[Path]:
    def in_number_order(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    for parent, folders, names in os.walk(folder):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=in_number_order)
        files = (Path(parent, name) for name in sorted(names, key=in_number_order) if not name.startswith("."))
        yield from filter(Path.is_file, files)
