"""`trainer_state.json`. It has each record's step, and its time only if tokens are counted."""

import re

from bench_core.logs.fields import count, json_object, positive
from bench_core.logs.formats.huggingface.history import History, setup
from bench_core.logs.formats.huggingface.records import Record
from bench_core.logs.model import Step
from bench_core.logs.parser import Document
from bench_core.logs.stream import Stream

_START = re.compile(rb'\s*\{\s*"\w+":')
# Records are found one by one, so that a file that is cut short gives those that are whole.
_RECORD = re.compile(r"\{[^{}]*\}")
_SETTING = re.compile(r'"(max_steps|logging_steps|save_steps|train_batch_size)": ?(\d{1,12})[,\s}]')
_LAST_STEP = re.compile(r'"global_step": ?([1-9]\d{0,11})[,\s}]')


def _starts(head: bytes) -> bool:
    return bool(_START.match(head)) and b'"log_history":' in head


def _read(text: str, stream: Stream) -> None:
    settings = dict(_SETTING.findall(text))
    stream.configure(setup, {"max_steps": settings["max_steps"]} if count(settings, "max_steps") else {})
    history = History(stream)
    start, _, rest = text.partition('"log_history":')
    for found in _RECORD.finditer(rest):
        values = json_object(found[0])
        if values is None:
            stream.unreadable(" ".join(found[0].split()))
            continue
        record = Record(values)
        if record.is_summary:
            history.end(record, record.position[0], count(settings, "train_batch_size") or 1)
        else:
            history.take(record)
    if last_step := _LAST_STEP.search(start):
        history.report(Step(int(last_step[1])))
    history.warn_of_saving(positive(settings.get("save_steps")), positive(settings.get("logging_steps")))


DOCUMENT = Document(starts=_starts, read=_read)
