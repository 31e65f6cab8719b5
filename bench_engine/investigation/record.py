"""An experiment's record in the artifact store, and the note by which the same question finds it after a crash."""

import json
from dataclasses import asdict, dataclass, field

from bench_core.attempts.attempt import timestamp
from bench_core.attempts.ids import EXPERIMENT_PREFIX, is_experiment_id, new_run_id
from bench_core.errors import BadInput
from bench_core.incidents.findings import Finding
from bench_core.incidents.gate import Gate
from resources.storage import keys
from resources.storage.store import Store

_FORMAT = 2  # whose findings say where the time went


@dataclass(kw_only=True)
class Experiment:
    """What was asked, and once it has ended, what was found."""

    id: str = field(default_factory=lambda: EXPERIMENT_PREFIX + new_run_id())
    created_at: str = field(default_factory=timestamp)
    subject: str  # its selectors and its change
    gate: Gate
    findings: list[Finding] | None = None

    def save(self, store: Store) -> None:
        """Write the record."""
        text = json.dumps({"format": _FORMAT} | asdict(self), indent=1, allow_nan=False)
        store.write(keys.experiment(self.id), [text.encode()])

    @classmethod
    def read(cls, store: Store, experiment_id: str) -> "Experiment":
        """Read a record, or raise `BadInput`."""
        key = keys.experiment(experiment_id)
        if (data := store.read(key)) is None:
            raise BadInput(f"There is no experiment {experiment_id}. `bench results --experiments` lists their runs.")
        try:
            record = json.loads(data)
            if record.pop("format") > _FORMAT:
                raise BadInput(f"{store.uri(key)} was written by a later release of bench-assets. Upgrade to read it.")
            findings = record["findings"] and [Finding(**each) for each in record["findings"]]
            return cls(**record | {"gate": Gate(**record["gate"]), "findings": findings})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadInput(f"{store.uri(key)} is damaged ({error}). Its runs are still stored.") from None


def call_off(store: Store, experiment_id: str) -> None:
    """Ask an experiment to start no further run, or raise `BadInput` if there is no such experiment."""
    if Experiment.read(store, experiment_id).findings is None:
        store.write(keys.experiment_cancel_request(experiment_id), [])


def is_called_off(store: Store, experiment_id: str) -> bool:
    """Say whether somebody has cancelled an experiment."""
    return store.read(keys.experiment_cancel_request(experiment_id)) is not None


def left_open(store: Store, inputs_hash: str) -> str | None:
    """Give the id of the experiment with these inputs that has not ended, been interrupted or been cancelled."""
    noted = (store.read(keys.open_experiment(inputs_hash)) or b"").decode(errors="replace")
    return noted if is_experiment_id(noted) and not is_called_off(store, noted) else None
