"""Read the text of one run, a piece at a time, from any number of files or pods.

One pass of a multi-pattern search finds the lines that hold a marker. Only those are decoded and given to a rule.
"""

import re
from dataclasses import replace
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from bench_core.errors import BadInput
from bench_core.logs import failures, versions
from bench_core.logs.formats import TEXT_FORMATS
from bench_core.logs.model import Log, Rule, Setup, Training
from bench_core.logs.stream import Run, Stream

MAX_LINE_BYTES = 1 << 20
MAX_STREAMS = 20_000

_ESCAPE = re.compile(rb"(?:\x1b|\\u001b|#033)\[[0-9;?]{0,40}[A-Za-z]")
_STAMPED_LINE = re.compile(rb"^[^\n]{0,200}?\d\d:\d\d:\d\d[^\n]{0,100}", re.MULTILINE)
_OPENING_BYTES = 1 << 16


class LogReader:
    def __init__(self, expected_steps: int | None = None, expected_trainings: int | None = None) -> None:
        self.run = Run(expected_steps, expected_trainings)
        self._streams: dict[tuple[str, bytes], Stream] = {}
        self._unfinished: dict[str, bytes] = {}  # of each source: its last whole line, and the part after it

    @property
    def streams(self) -> list[Stream]:
        return list(self._streams.values())

    def stream(self, source: str, pod: bytes = b"") -> Stream:
        if (source, pod) not in self._streams:
            if len(self._streams) >= MAX_STREAMS:
                raise BadInput(f"The log has more than {MAX_STREAMS:,} files or pods. Give a part of it.")
            self._streams[source, pod] = Stream(self.run)
        return self._streams[source, pod]

    def feed(self, source: str, data: bytes) -> None:
        """Take the next UTF-8 bytes of a source. They may end anywhere."""
        held = self._unfinished.get(source, b"\n")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        text = held + data
        start, end = held.index(b"\n") + 1, text.rfind(b"\n") + 1
        if end > start:
            self._scan(source, text[:end], start)
        last_line = text.rfind(b"\n", 0, end - 1) + 1
        self._unfinished[source] = text[max(last_line, end - 1000) : end + MAX_LINE_BYTES]

    def close(self, source: str) -> None:
        """Read a last line that has no line end. The rules distrust a number at the end of it."""
        if held := self._unfinished.pop(source, None):
            self._scan(source, held, held.index(b"\n") + 1)

    def log(self) -> Log:
        streams = self.streams
        trainings = [self._judged(training, streams) for training in self.run.trainings]
        blocks = [setup(block) for stream in streams for setup, block in stream.blocks.items()]
        evidence = (found for stream in streams for found in failures.causes(stream.evidence))
        return Log(
            trainings=trainings,
            failure=None if trainings else failures.most_telling(evidence),
            setup=next((setup for setup in blocks if setup.seq_len), Setup()),
            compile_figures=dict(self.run.compile_figures),
            versions=dict(self.run.versions),
            starting_another=any(stream.starting_another for stream in streams),
        )

    def _judged(self, training: Training, streams: list[Stream]) -> Training:
        failure, warnings = failures.judge(training, streams, is_last=training is self.run.trainings[-1])
        judged = replace(training, failure=failure, warnings=training.warnings + warnings)
        # Megatron prints its config on the first host and its steps on the last.
        silent = (stream.blocks.get(training.format.setup, {}) for stream in streams if stream.training is None)
        block = max(silent, key=len, default={})
        if len(block) > len(training.config) and not training.setup.dimensions:
            judged.setup, judged.config = training.setup.filled_from(training.format.setup(block)), block
        return judged

    def _scan(self, source: str, text: bytes, done: int) -> None:
        """Apply the rules to each line from the offset `done`. The line before it is context."""
        if b"\x1b" in text or (b"\\" in text and b"\\u001b" in text) or (b"#" in text and b"#033" in text):
            text, done = _ESCAPE.sub(b"", text), len(_ESCAPE.sub(b"", text[:done]))
        plain = self.stream(source)
        if not plain.opening_line and (stamped := _STAMPED_LINE.search(text, 0, _OPENING_BYTES)):
            plain.opening_line = stamped[0].decode(errors="replace")
        matcher, rules, failure_rules = _rules()
        streams, find, rfind, startswith = self._streams, text.find, text.rfind, text.startswith
        line, stream, start, end = "", plain, 0, 0
        for index, at, _ in matcher.find_matches_as_indexes(text):
            if at < done:
                continue
            if at >= end:
                start, end = rfind(b"\n", 0, at) + 1, find(b"\n", at) + 1 or len(text)
                line, stream = text[start:end].decode(errors="replace"), plain
                tried = set()
                if startswith(b"[pod/", start):  # kubectl logs --prefix
                    pod = text[start : find(b"]", start, start + 400)]
                    stream = streams.get((source, pod)) or self._new_pod(source, pod, line, plain)
            elif index in tried:
                continue
            if index in failure_rules:
                stream.previous_line = text[rfind(b"\n", 0, max(0, start - 1)) + 1 : start][:400].decode(
                    errors="replace"
                )
            for rule in rules[index]:
                if rule(line, stream):
                    done = end
                    break
            else:
                tried.add(index)

    def _new_pod(self, source: str, pod: bytes, line: str, plain: Stream) -> Stream:
        stream = self.stream(source, pod[:400])
        stream.opening_line = plain.opening_line or line
        return stream


@cache
def _rules() -> tuple[BytesAhoCorasick, list[list[Rule]], frozenset[int]]:
    """The matcher, the rules for each of its markers, and which markers may show a failure."""
    by_marker: dict[bytes, list[Rule]] = {}
    for rules in (*(format.rules for format in TEXT_FORMATS), versions.RULES, failures.RULES):
        for marker, rule in rules.items():
            by_marker.setdefault(marker, []).append(rule)
    matcher = BytesAhoCorasick(by_marker, MatchKind.LeftmostLongest, Implementation.DFA)
    failing = frozenset(index for index, marker in enumerate(by_marker) if marker in failures.RULES)
    return matcher, list(by_marker.values()), failing
