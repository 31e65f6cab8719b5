"""What a notifier has been sent, and how long a pause it has asked for, as the artifact store keeps it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import TypedDict

from resources.notifiers import Notice
from resources.notifiers.web import Sender
from resources.storage import keys
from resources.storage.store import Store

_FORMAT_VERSION = 1
_MOST_CLOSED = 500


class SlowSeries(TypedDict):
    """One series of a slowdown, and the step time at which it has recovered."""

    cell: str
    training: str
    baseline: list[int | str | None]
    recovery_s: float


@dataclass(kw_only=True)
class Sent:
    """The record of one notice. It holds enough to judge how its incident ended, even if no row shows that any more."""

    id: str
    topic: str
    cells: list[str]
    notice: dict[str, str]
    handle: str
    version: str
    run_ids: list[str] = field(default_factory=list)  # some of the bad runs. They outlast a change of id or key
    series: list[SlowSeries] = field(default_factory=list)
    last_night: str | None = None
    sent_at: str = ""
    heard_resolved: bool = False  # that was the last message, though the notice may be open again
    heard_culprit: str | None = None  # as a bisection named it, or empty if one ended without naming any
    format: int = _FORMAT_VERSION


class SentNotices:
    """One notifier's records: of the notices that are open, and of the latest that were retired or resolved."""

    def __init__(self, store: Store, notifier: str) -> None:
        self._store = store
        self._notifier = notifier
        self.open: list[Sent] = []
        self.damaged: dict[str, str] = {}  # the address of each open record that cannot be read, by its incident's id
        for name in store.names(keys.notices_folder(notifier)):
            key = keys.listed_notice(notifier, name)
            try:
                if (data := store.read(key)) is not None:
                    record = Sent(**json.loads(data))
                    Notice(**record.notice)
                    self.open.append(record)
            except (ValueError, TypeError):
                self.damaged[name.removesuffix(".json")] = store.uri(key)
        try:
            self.closed = [Sent(**each) for each in json.loads(store.read(keys.closed_notices(notifier)) or "[]")]
        except (ValueError, TypeError):
            self.closed = []  # at worst, an incident that comes back is announced again

    def save(self, record: Sent) -> None:
        """Keep the record of a notice that is open."""
        self._store.write(keys.notice(self._notifier, record.id), [json.dumps(asdict(record)).encode()])

    def close(self, record: Sent, may_come_back: bool) -> None:
        """Drop an open record. If its incident `may_come_back`, remember that it has been announced."""
        closed = [each for each in self.closed if each.id != record.id]
        if may_come_back:
            closed.append(record)
        if closed != self.closed:
            self.closed = closed[-_MOST_CLOSED:]
            text = json.dumps([asdict(each) | {"notice": {}, "series": []} for each in self.closed])
            self._store.write(keys.closed_notices(self._notifier), [text.encode()])
        self._store.delete(keys.notice(self._notifier, record.id))


@contextmanager
def sender_for(store: Store, notifier: str) -> Iterator[Sender]:
    """Give a `Sender` that keeps to any pause that an earlier delivery was asked for, and store a new one."""
    key = keys.notifier_pause(notifier)
    stored = store.read(key) or b""
    paused_until = int(stored) if stored.isdigit() else 0
    sender = Sender(paused_until)
    try:
        yield sender
    finally:
        if sender.paused_until != paused_until:
            store.write(key, [str(math.ceil(sender.paused_until)).encode()])
