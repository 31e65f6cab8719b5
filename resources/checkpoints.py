"""Converted checkpoints, addressed by what made them. Only one that a marker names is ever used."""

import json
from dataclasses import dataclass

from bench_core.attempt import FORMAT_VERSION, Attempt
from resources.artifacts import FolderStore


@dataclass(frozen=True)
class Checkpoint:
    uri: str
    run_id: str
    cell: str  # whose attempt converted it


class Checkpoints:
    def __init__(self, store: FolderStore) -> None:
        self._store = store

    def uri(self, address: str, run_id: str) -> str:
        return self._store.uri(_folder(address, run_id))

    def prepare(self, address: str, run_id: str) -> None:
        """Each conversion gets a fresh folder, so it never meets the remains of one that died."""
        self._store.make_folder(_folder(address, run_id))

    def is_written(self, address: str, run_id: str) -> bool:
        return self._store.has_data(_folder(address, run_id))

    def mark(self, address: str, attempt: Attempt) -> None:
        marker = {"format": FORMAT_VERSION, "run_id": attempt.run_id, "cell": attempt.cell, "made_at": attempt.ended_at}
        self._store.write(f"checkpoints/{address}/marker.json", [json.dumps(marker).encode()])

    def find(self, address: str) -> Checkpoint | None:
        try:
            marker = json.loads(self._store.read(f"checkpoints/{address}/marker.json") or b"")
            run_id, cell = marker["run_id"], marker["cell"]
        except (ValueError, KeyError, TypeError):
            return None
        return Checkpoint(self.uri(address, run_id), run_id, cell) if self.is_written(address, run_id) else None


def _folder(address: str, run_id: str) -> str:
    return f"checkpoints/{address}/{run_id}"
