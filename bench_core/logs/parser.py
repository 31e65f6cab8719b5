"""What the module of a log format offers: the rules for its lines, and its tags in TensorBoard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bench_core.logs.model import Format
from bench_core.logs.stream import Stream

Rule = Callable[[str, Stream], bool]  # takes a line that holds the rule's marker; true if it understood the line

IN_JSON = ""  # in `Parser.step_texts`, for a step that is a JSON object
WITH_ITS_CLOCK = r"(?:\d{4}-\d\d-\d\d[T ]\d\d:.{0,120}?)?"  # starts a pattern there, if the rule reads the timestamp


@dataclass(frozen=True, kw_only=True)
class EventTags:
    """The tags under which a framework writes its steps to TensorBoard. An empty one is not written."""

    format: Format
    step_time_s: str
    loss: str
    tflops_per_device: str = ""
    tokens_per_s_per_device: str = ""
    loss_tag_is_unique: bool = True  # so a file with that tag and no step times is still this framework's


@dataclass(frozen=True, kw_only=True)
class Events:
    """What an event file holds of the tags that are wanted."""

    scalars: dict[str, dict[int, float]]  # by tag and step
    written_at: dict[str, dict[int, float]]  # when each loss was, in seconds since 1970
    texts: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class EventReader:
    """Reads the event files of a framework for which `EventTags` do not say enough."""

    loss: str  # its tag
    wants: Callable[[str], bool]  # whether it needs a scalar with this tag
    read: Callable[[Events, Stream], bool]  # true if the file is its framework's


@dataclass(frozen=True, kw_only=True)
class Document:
    """Reads a file that is not made of lines, such as indented JSON."""

    starts: Callable[[bytes], bool]  # whether a file that starts so is one
    read: Callable[[str, Stream], None]


@dataclass(frozen=True, kw_only=True, eq=False)
class RepeatedStep:
    """Describes a step line that every host may print, so that its repeats can be passed over in bulk.

    Its rule must find no failure in a line by its digits alone. It must keep nothing from one line to the next, unless
    the format has a reader of its own in `bulk/`.
    A label is a pattern for what comes just before a figure. It must match once in a line, and cannot depend on digits.
    """

    format: Format
    markers: frozenset[bytes]  # all that such a line may hold
    number: bytes  # the label of the step's number
    # The labels of the loss and of the time or rate, by their fields in `Step`. None if the rule calls `skip_repeat`.
    compared: Mapping[str, bytes] = field(default_factory=dict)
    memory: bytes = b""  # the label of the memory that a device holds
    memory_unit: int = 1  # in bytes
    needs_clock: bool = False  # each line's timestamp matters, and not only the first's


@dataclass(frozen=True, kw_only=True)
class Parser:
    """How to read one framework's logs. Each module that `FRAMEWORKS` names has one, as `PARSER`."""

    title: str  # for the list of known formats in an error
    rules: Mapping[bytes, Rule]  # by a marker: bytes that the line must hold
    # By the marker of a step, a pattern for where its text starts, or `IN_JSON`. It tells apart the steps and messages
    # that share a line. A pattern that can tell where the text ends puts that end in a named group.
    step_texts: Mapping[bytes, str] = field(default_factory=dict)
    event_tags: EventTags | None = None
    event_reader: EventReader | None = None
    document: Document | None = None
    repeated_step: RepeatedStep | None = None
    at_end: Callable[[Sequence[Stream]], None] = lambda streams: None  # reports what its rules have held back
