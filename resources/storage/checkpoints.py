"""Converted checkpoints, addressed by what made them. Only one that a marker names is ever used."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from bench_core.attempts.attempt import FORMAT_VERSION, Attempt, timestamp
from resources.storage import keys
from resources.storage.store import Store


@dataclass(frozen=True)
class Checkpoint:
    """A converted checkpoint that a training can start from."""

    uri: str
    run_id: str
    cell: str  # whose attempt converted it


class Checkpoints:
    """The checkpoints in one store. An address may hold several conversions, and its marker names the one to use."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def uri(self, address: str, run_id: str) -> str:
        """Give the folder of one conversion, as a path or a `gs://` address."""
        return self._store.uri(keys.checkpoint(address, run_id))

    def prepare(self, address: str, run_id: str) -> None:
        """Make a conversion's folder. Each gets its own, so it never meets the remains of one that died."""
        self._store.make_folder(keys.checkpoint(address, run_id))

    def push(self, address: str, run_id: str) -> None:
        """Store what a conversion wrote into this machine's copy of its folder."""
        self._store.push(keys.checkpoint(address, run_id))

    def is_written(self, address: str, run_id: str) -> bool:
        """Say whether a conversion wrote anything."""
        return self._store.has_data(keys.checkpoint(address, run_id))

    def mark(self, address: str, attempt: Attempt) -> None:
        """Make a successful conversion the one to use for its address."""
        marker = {"format": FORMAT_VERSION, "run_id": attempt.run_id, "cell": attempt.cell, "made_at": attempt.ended_at}
        self._store.write(keys.checkpoint_marker(address), [json.dumps(marker).encode()])

    def use(self, address: str) -> Checkpoint | None:
        """Give an address's marked checkpoint, if it is still there, and start its retention again."""
        marker = self._marker(address)
        if not marker or not self.is_written(address, marker["run_id"]):
            return None
        self._store.write(keys.checkpoint_used_at(address), [timestamp().encode()])
        return Checkpoint(self.uri(address, marker["run_id"]), marker["run_id"], marker["cell"])

    def folders(self, models: set[str]) -> Iterator[tuple[str, str]]:
        """List the address and run id of every conversion of these models, marked or not."""
        for model in sorted(models):
            for inputs_hash in self._store.names(keys.model_checkpoints(model)):
                address = keys.checkpoint_address(model, inputs_hash)
                for name in self._store.names(keys.conversions(address)):
                    if name not in (keys.MARKER_NAME, keys.USED_AT_NAME):
                        yield address, name

    def last_used(self, address: str, run_id: str) -> datetime | None:
        """Say when a conversion was last used or made. Gives None unless the marker names it."""
        marker = self._marker(address)
        if not marker or marker["run_id"] != run_id:
            return None
        used_at = (self._store.read(keys.checkpoint_used_at(address)) or b"").decode()
        return datetime.fromisoformat(max(used_at, marker["made_at"]))

    def delete(self, address: str, run_id: str) -> None:
        """Delete a conversion, and the marker if that names it."""
        if self.last_used(address, run_id):  # the marker goes first, so a half-deleted checkpoint is never used
            self._store.delete(keys.checkpoint_marker(address))
            self._store.delete(keys.checkpoint_used_at(address))
        self._store.delete(keys.checkpoint(address, run_id))

    def _marker(self, address: str) -> dict[str, str] | None:
        try:
            marker = json.loads(self._store.read(keys.checkpoint_marker(address)) or b"")
            return {key: marker[key] for key in ("run_id", "cell", "made_at")}
        except (ValueError, KeyError, TypeError):
            return None
