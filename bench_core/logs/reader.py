"""Read the text of one run, a piece at a time, from any number of files or pods.

Only the lines that hold a marker are decoded and given to a rule. Secrets are hidden as a line is decoded, so no
rule ever sees one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING

from bench_core.errors import BadInput
from bench_core.logs import bulk, failures, glued, libraries
from bench_core.logs.ending import Ending
from bench_core.logs.markers import FAILURE_MARKERS, PATTERN_MARKER, RULES, TRACEBACK_MARKER, Match, find_markers
from bench_core.logs.model import Evidence, Log, Setup, Training
from bench_core.logs.pattern_steps import PatternStream, candidate_lines
from bench_core.logs.plain_text import plain_text
from bench_core.logs.quoting import excerpt, last_error
from bench_core.logs.registry import PARSERS
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.sizes import with_counts
from bench_core.logs.stream import Stream, agree
from bench_core.logs.tasks import POD_PREFIX, Tasks, task_at
from bench_core.secrecy import Hide, hider
from bench_core.step_pattern import StepPattern

if TYPE_CHECKING:
    from bench_core.logs.bulk.pieces import BulkReader

MAX_LINE_BYTES = 1 << 20
MAX_STREAMS = 20_000

_STAMPED_LINE = re.compile(rb"^[^\n]{0,200}?\d\d:\d\d:\d\d[^\n]{0,100}", re.MULTILINE)
_CLOCK = re.compile(rb":\d\d:\d\d")  # a quick test for such a line
_RAY_SUFFIX = re.compile(r" ?\[repeated \d+x across cluster\].*")
_OPENING_BYTES = 1 << 16
_PART_BYTES = 1 << 18  # read in full at a time, until the log has shown many repeats
_BULK_BYTES = 1 << 15  # the least in which looking for repeats is worthwhile
_TRACEBACK_LINES = 20_000  # of all pods together, in which to look for an exception


class LogReader:
    """Builds a `Log` from text that is fed to it. The log can be asked for at any time."""

    def __init__(
        self,
        expected_steps: int | None = None,
        expected_trainings: int | None = None,
        pods: Iterable[str] | None = None,
        keeps_scalars: bool = False,
        hide: Hide | None = None,
        step_pattern: str | None = None,
        ignores_signals: bool = False,
    ) -> None:
        """Start an empty log.

        With `pods`, the lines of any other pod are passed over. By default `hide` hides the environment's secrets.
        With a `step_pattern`, only the lines that match it are steps. With `ignores_signals`, a SIGTERM is no failure.
        """
        self.hide = hide or hider()
        self._pattern = None if step_pattern is None else StepPattern(step_pattern)
        self._pods = None if pods is None else {pod.encode() for pod in pods}
        self.run = RunFindings(expected_steps, expected_trainings, keeps_scalars, ignores_signals)
        self._streams: dict[tuple[str, bytes], Stream] = {}
        self._unfinished: dict[str, bytes] = {}  # of each source: its last whole line, and the part after it
        self._bulk: BulkReader | None = None
        self._tasks: dict[str, Tasks] = defaultdict(Tasks)
        self._after_return: set[str] = set()  # sources whose last piece may have ended inside a CRLF
        self._ending = Ending()
        self._tracing: dict[str, set[Stream]] = defaultdict(set)  # of each source: the streams with an open traceback
        self._traced_lines = 0
        self._bytes_read = 0

    @property
    def streams(self) -> list[Stream]:
        """The streams seen so far, one for each file, pod, or task that is read apart."""
        return list(self._streams.values())

    def stream(self, source: str, pod: bytes = b"") -> Stream:
        """The stream of a source, or of one pod in it, which is made on first use."""
        if (source, pod) not in self._streams:
            if len(self._streams) >= MAX_STREAMS:
                raise BadInput(f"The log has more than {MAX_STREAMS:,} files or pods. Give a part of it.")
            self._streams[source, pod] = PatternStream(self.run, self._pattern) if self._pattern else Stream(self.run)
        return self._streams[source, pod]

    def feed(self, source: str, data: bytes) -> None:
        """Take the next UTF-8 bytes of a source. They may end anywhere."""
        held = self._unfinished.get(source, b"\n")
        if source in self._after_return:
            data = data.removeprefix(b"\n")
        if data.endswith(b"\r"):
            self._after_return.add(source)
        else:
            self._after_return.discard(source)
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        text = held + data
        start = held.index(b"\n") + 1
        end = text.rfind(b"\n") + 1
        if end > start:
            self._scan(source, text, start, end)
        last_line = text.rfind(b"\n", 0, end - 1) + 1
        if last_line < end - MAX_LINE_BYTES:  # too long to keep as context, and its end may be half a secret
            last_line = end - 1
        self._unfinished[source] = text[last_line : end + MAX_LINE_BYTES]

    def close(self, source: str) -> None:
        """Read a last line that has no line end. The rules distrust a number at the end of it."""
        if held := self._unfinished.pop(source, None):
            self._scan(source, held, held.index(b"\n") + 1, len(held))

    def log(self) -> Log:
        """What has been read so far, with each training's failure decided."""
        streams = self.streams
        if not self._unfinished:
            for parser in PARSERS:
                parser.at_end(streams)
        libraries.give_way(self.run, streams)
        judged = [self._judged(training, streams) for training in self.run.trainings]
        trainings = [training for training, _ in judged]
        blocks = [setup(block) for stream in streams for setup, block in stream.blocks.items()]
        evidence = (found for stream in streams for found in failures.causes(stream.evidence))
        last_lines = [excerpt(self._decoded(line)) for line in self._ending.lines(self._is_wanted)]
        peaks = [training.memory_bytes for training in trainings] + [stream.memory_bytes for stream in streams]
        return Log(
            trainings=trainings,
            failure=None if trainings else failures.most_telling(evidence),
            late_failure=failures.most_telling(late for _, late in judged if late),
            setup=with_counts(next((setup for setup in blocks if setup.seq_len), Setup()), streams),
            memory_bytes=max(peaks, default=0),
            compile_figures=dict(self.run.compile_figures),
            versions=dict(self.run.versions),
            left_out=self.run.left_out,
            last_lines=last_lines,
            last_error=last_error(last_lines),
            starting_another=any(stream.starting_another for stream in streams),
        )

    def _judged(self, training: Training, streams: list[Stream]) -> tuple[Training, Evidence | None]:
        """A copy of a training with its failure and its whole config, and what went wrong without failing it."""
        failure, late = failures.judge(training, streams, is_last=training is self.run.trainings[-1])
        warnings = [f"After its last step the log shows: {late.quote}"] if late else []
        if behind := failures.far_behind(training, streams):
            warnings.append(f"One file or pod stopped before the others, and shows: {behind.quote}")
            if not failure and not late:
                late = behind
        judged = replace(training, failure=failure, warnings=training.warnings + warnings)
        # Megatron prints its config on the first host and its steps on the last, and an export may come in parts.
        silent = (stream.blocks.get(training.format.setup, {}) for stream in streams if stream.training is None)
        block = max(silent, key=len, default={})
        if block and agree(training.format.setup(block), training.setup):
            judged.config = block | training.config
            stated = training.format.setup(judged.config)
            judged.setup = replace(training.setup, dimensions=None).filled_from(stated).filled_from(training.setup)
        if len(self.run.trainings) == 1:
            stepless = [stream for stream in streams if stream.training is None]
            judged.setup = with_counts(judged.setup, stepless)
            judged.memory_bytes = max([training.memory_bytes, *(stream.memory_bytes for stream in streams)])
        judged.config = self.run.flags | judged.config
        return libraries.completed(judged, streams), late

    def _decoded(self, line: bytes) -> str:
        return self.hide(line.decode(errors="replace"))

    def _is_wanted(self, line: bytes) -> bool:
        pod = POD_PREFIX.match(line)
        return not pod or self._pods is None or pod[0][5:-1].partition(b"/")[0] in self._pods

    def _of_task(self, source: str, task: bytes | None) -> Stream:
        return self.stream(source, task) if task and task in self._tasks[source].apart else self.stream(source)

    def _starts_with_its_step(self, line: str) -> bool:
        """Say whether what looks like a task's label is the step of the user's pattern."""
        matches = self._pattern.spans(line.removesuffix("\n")) if self._pattern else []
        return any(spans["step"][0] < line.index(":") for spans in matches if "step" in spans)

    def _trace(self, source: str, text: bytes, start: int, stop: int) -> None:
        """Give each line between two offsets to its stream, for as long as any has an open traceback or a follower."""
        tracing = self._tracing[source]
        while tracing and start < stop:
            end = text.find(b"\n", start, stop) + 1 or stop
            pod = POD_PREFIX.match(text, start)
            stream = self._streams.get((source, pod[0])) if pod else self._of_task(source, task_at(text, start))
            if stream in tracing:
                line = self._decoded(text[start:end])
                if stream.open_traceback:
                    failures.follow_traceback(line, stream)
                if stream.follower and not stream.follower(line):
                    stream.follower = None
                if not stream.open_traceback and not stream.follower:
                    tracing.remove(stream)
            self._traced_lines += 1
            if self._traced_lines > _TRACEBACK_LINES:
                tracing.clear()
            start = end

    def _scan(self, source: str, text: bytes, start: int, stop: int) -> None:
        """Read the lines between two offsets: in full, or in bulk once that is worthwhile."""
        self._ending.keep(source, text, start, stop)
        _note_opening_line(self.stream(source), text)
        while start < stop:
            is_long = text.rfind(b"\n", 0, stop) - start >= _BULK_BYTES
            if is_long and not self._pattern and bulk.is_worthwhile(self.run, self._bytes_read):
                end = text.rfind(b"\n", 0, stop) + 1
                self._read_in_bulk(source, text, start, end)
            else:
                end = text.find(b"\n", start + _PART_BYTES, stop) + 1 or stop
                self._read(source, text, start, end)
            self._bytes_read += end - start
            start = end

    def _read_in_bulk(self, source: str, text: bytes, start: int, stop: int) -> None:
        from bench_core.logs.bulk.pieces import BulkReader  # NumPy is slow to import, and short logs need none
        from bench_core.logs.bulk.span import Source

        reading = Source(
            decoded=self._decoded,
            read=partial(self._read, source),
            wants_every_line=lambda: bool(self._tracing[source]),
            stream_of=partial(self._decided_stream, source),
        )
        self._bulk = self._bulk or BulkReader()
        self._bulk.read(reading, text, start, stop)

    def _decided_stream(self, source: str, prefix: bytes, markers: Sequence[int], reports: bool) -> Stream | None:
        """The stream of a step line with this prefix and these markers, unless the line may start a new one."""
        task = task_at(prefix, 0)
        if task is None:
            return self._streams.get((source, prefix))
        return self._of_task(source, task) if self._tasks[source].is_decided(task, markers, reports) else None

    def _read(self, source: str, text: bytes, start: int, stop: int) -> None:
        """Apply the rules to the lines between two offsets. The line before them is context."""
        context = plain_text(_line_before(text, start))
        text = context + plain_text(text[start:stop])
        tracing = self._tracing[source]
        traced = len(context)
        for start, end, markers in _marked_lines(text, self._matches(text, traced), traced):
            if tracing:
                self._trace(source, text, traced, end)
            traced = end
            self._read_line(source, text, start, end, markers)
        self._trace(source, text, traced, len(text))

    def _matches(self, text: bytes, start: int) -> list[Match]:
        matches = find_markers(text)
        if self._pattern:
            starts = candidate_lines(self._pattern, text, start, len(text))
            return sorted([*((PATTERN_MARKER, at, at) for at in starts), *matches], key=itemgetter(1))
        return matches

    def _read_line(self, source: str, text: bytes, start: int, end: int, markers: Sequence[int]) -> None:
        """Read a line, or each of the things that have run together in it."""
        line = self.hide(text[start:end].decode(errors="replace"))
        if self._pods is not None and not self._is_wanted(text[start:end]):
            return
        if "across cluster]" in line:
            line = _RAY_SUFFIX.sub("", line)
        if len(markers) > 1 and glued.may_be_glued(markers):
            for part in glued.parts(line, markers):
                self._apply_rules(source, text, start, part.text, part.markers)
        else:
            self._apply_rules(source, text, start, line, markers)

    def _apply_rules(self, source: str, text: bytes, start: int, line: str, markers: Sequence[int]) -> None:
        """Give the line at an offset, or a part of it, to the rules of its markers, until one has understood it."""
        pod = POD_PREFIX.match(text, start)
        task = None if pod else task_at(text, start)
        stream = self.stream(source, pod[0]) if pod else self._of_task(source, task)
        stream.opening_line = stream.opening_line or self.stream(source).opening_line
        for marker in markers:
            if task and self._tasks[source].repeats_another(task, marker) and not self._starts_with_its_step(line):
                stream = self._set_apart(source, task)
            reports = stream.reports
            if marker in FAILURE_MARKERS:
                stream.previous_line = self._decoded(_line_before(text, start))
            is_understood = _apply(marker, line, stream)
            if task and stream.reports != reports:
                self._tasks[source].note_report(task, marker)
            if (marker == TRACEBACK_MARKER and stream.open_traceback) or stream.follower:
                self._tracing[source].add(stream)
                self._traced_lines = 0
            if is_understood:
                return

    def _set_apart(self, source: str, task: bytes) -> Stream:
        """Read a task as a host of its own from now on."""
        self._tasks[source].apart.add(task)
        plain = self.stream(source)
        stream = self.stream(source, task)
        stream.opening_line = plain.opening_line
        stream.tasks = plain.tasks = plain.tasks or [plain]
        stream.tasks.append(stream)
        return stream


def _note_opening_line(stream: Stream, text: bytes) -> None:
    """Give a source its first line that has a time, from which its start-up is measured."""
    if not stream.opening_line:
        opening = plain_text(text[: 2 * _OPENING_BYTES])[:_OPENING_BYTES]
        if _CLOCK.search(opening) and (stamped := _STAMPED_LINE.search(opening)):
            stream.opening_line = stamped[0].decode(errors="replace")


def _line_before(text: bytes, start: int) -> bytes:
    return text[text.rfind(b"\n", 0, max(0, start - 1)) + 1 : start]


def _marked_lines(text: bytes, matches: Iterable[Match], first: int) -> Iterator[tuple[int, int, list[int]]]:
    """Give the start, the end and the markers of each line that has any, from an offset on.

    They are distinct, except that a step's marker is there twice if the line repeats it.
    """
    start = end = first
    markers: list[int] = []
    for marker, at, _ in matches:
        if at >= end:
            if markers:
                yield start, end, markers
            start = text.rfind(b"\n", 0, at) + 1
            end = text.find(b"\n", at) + 1 or len(text)
            markers = [marker]
        elif at >= first and markers.count(marker) < (2 if marker in glued.STEP_MARKERS else 1):
            markers.append(marker)
    if markers:
        yield start, end, markers


def _apply(marker: int, line: str, stream: Stream) -> bool:
    """Give a line to a marker's rules, and say whether one understood it."""
    if marker == PATTERN_MARKER and isinstance(stream, PatternStream):
        stream.match(line)
        return False
    for rule in RULES[marker]:  # noqa: SIM110  # a generator for each line is slower
        if rule(line, stream):
            return True
    return False
