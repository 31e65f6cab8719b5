"""A real git repository whose commits decide how a scripted trainer behaves, and the nights that ran them."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

from bench_engine.records.ingest import ingest
from bench_engine.records.ledger import Ledger
from tests.projects import CELL, benchmark

SOURCE = {"repo": "code", "version": "trainer", "env": "COMMIT"}
# A commit's `train.sh` sets T and LOSS, or fails. The project's own `today.sh` may then overrule it.
TRAINER = r"""
echo "$COMMIT" >> probed
echo "{\"config\": {}, \"versions\": {\"trainer\": \"$COMMIT\"}}"
T=2.0 LOSS=2.5
eval "$(git -C code show "$COMMIT:train.sh")"
if [ -e today.sh ]; then . ./today.sh; fi
for i in 0 1 2 3 4; do echo "{\"step\": $i, \"step_time_s\": $T, \"loss\": $LOSS}"; done
"""
SLOW = "T=2.2"
BROKEN = "echo 'ImportError: cannot import name kernels'; exit 1"


def trainer(command=TRAINER, source=SOURCE, timeout="1m", **keys):
    return benchmark({"command": command, "timeout": timeout}, source=source, **keys)


def days_ago(days):
    return str(datetime.now(UTC).date() - timedelta(days))


class Code:
    def __init__(self, folder, origin="https://github.com/o/trainer.git"):
        self.folder, self.commits = folder, []
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.git("remote", "add", "origin", origin)

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True).strip()

    def commit(self, text, subject=None, name="train.sh"):
        (self.folder / name).write_text(text)
        self.git("add", name)
        self.git("commit", "-q", "--allow-empty", "-m", subject or f"Change {len(self.commits)}")
        self.commits.append(self.git("rev-parse", "HEAD"))
        return self.commits[-1]

    def history(self, count, since, only=None, subjects=None):
        """Commits 0 to `count`. Each has the latest script of `since`, unless `only` has one for it."""
        script = ""
        for number in range(count + 1):
            script = since.get(number, script)
            self.commit((only or {}).get(number, script), (subjects or {}).get(number))
        return self.commits


def store_night(sandbox, ago, seconds, version, cell=CELL, loss=2.5, steps=5, **config):
    lines = [{"config": config | {"run_id": f"{cell}{ago}"}, "versions": {"trainer": version} if version else {}}]
    lines += [{"step": n, "step_time_s": seconds * (1 + (ago * 7 % 3 - 1) / 500), "loss": loss} for n in range(steps)]
    ledger = Ledger(sandbox.services)
    path = sandbox.write("log", "".join(json.dumps(line) + "\n" for line in lines))
    attempt, _ = ingest(ledger, ledger.project.cells[cell], [path], days_ago(ago), None)
    ledger.store(attempt)
    return attempt.run_id


def store_an_incident(sandbox, good, bad, seconds=2.2, cell=CELL, **since):
    """Twelve nights of one version, and then three of another, up to yesterday."""
    for ago in range(15, 3, -1):
        store_night(sandbox, ago, 2.0, good, cell)
    for ago in (3, 2, 1):
        store_night(sandbox, ago, seconds, bad, cell, **since)
