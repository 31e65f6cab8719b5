"""A scratch project, and ways to drive it."""

import json
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from click.testing import CliRunner

from bench_cli.main import main
from bench_engine.launch.request import LaunchRequest
from resources.services import Services

REPOSITORY = Path(__file__).parent.parent
FIXTURES = REPOSITORY / "tests" / "fixtures"
BENCH = str(Path(sys.executable).with_name("bench"))
CELL = "llama2-7b/h100-8/host"
NIGHT = "2026-03-01"
GRAPH = {
    "recipe": set(),
    "converted_checkpoint": {"recipe"},
    "compile_report": {"recipe"},
    "training_log": {"recipe", "converted_checkpoint", "compile_report"},
    "step_metrics": {"training_log"},
    "mfu_row": {"recipe", "step_metrics"},
    "training_profile": {"training_log"},
    "report": {"mfu_row", "training_profile"},
}


def steps(count, time_s=2.0, loss="2.5", start=0):
    """A command that reports steps. It stands in for a trainer where only the orchestration is under test."""
    line = f'{{\\"step\\": $i, \\"step_time_s\\": {time_s}, \\"loss\\": {loss}}}'
    return f'i={start}; while [ $i -lt {start + count} ]; do echo "{line}"; i=$((i + 1)); done'


def benchmark(train=None, **keys):
    facts = {"global_batch": 32, "seq_len": 4096, "precision": "bf16", "steps": 5}
    stages = {name: keys.pop(name) for name in ("convert", "compile") if name in keys}
    if train is not False:
        stages["train"] = train or steps(5)
    stages = {name: {"command": stage} if isinstance(stage, str) else stage for name, stage in stages.items()}
    return {"model": "llama2-7b", "hardware": "h100-8", "images": ["host"]} | facts | stages | keys


def invoke(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def maxtexts_python():
    script = REPOSITORY / "suites/maxtext-cpu/maxtext.sh"
    return Path(subprocess.check_output(["bash", script, "install"], text=True).strip())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def wait_to_hear(launch, words):
    heard = []
    for line in launch.stderr:
        if words in line:
            return
        heard.append(line)
    raise AssertionError("".join(heard))


def kill(launch):
    """kill -9 of `bench run` alone. Its workers must die by themselves."""
    workers = psutil.Process(launch.pid).children()
    launch.kill()
    wait_for(lambda: not any(is_running(worker.pid) for worker in workers))


class Sandbox:
    def __init__(self, root):
        self.root = root
        self._started, self._instance = [], None
        self.configure()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def lines(self, name):
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []

    def configure(self, max_concurrent=1, **settings):
        clusters = {"here": {"kind": "local", "max_concurrent": max_concurrent}}
        self.write("bench.yaml", yaml.safe_dump({"images": {"host": "local"}, "clusters": clusters} | settings))

    def suite(self, *benchmarks, name="s", **keys):
        self.write(f"suites/{name}.yaml", yaml.safe_dump(keys | {"benchmarks": list(benchmarks)}))

    @property
    def services(self):
        return Services.load(self.root)

    @property
    def instance(self):
        from jobs.instance import open_instance

        self._instance = self._instance or open_instance(self.services.project)
        return self._instance

    def materialize(self, key=CELL, night=NIGHT, **options):
        """Runs the real graph in this process. Returns why it failed, or None."""
        from jobs.materialize import materialize_cell

        self.dagster_run_id = str(uuid.uuid4())
        services = self.services
        request = LaunchRequest(cell=services.project.cells[key], night=night)
        return materialize_cell(services, self.instance, request, self.dagster_run_id, **options)

    def invoke(self, *arguments, **options):
        return invoke("--project", self.root, *arguments, **options)

    def json(self, *arguments):
        result = self.invoke(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return strict_json(result.stdout)

    def start(self, *arguments, **options):
        """The real command, in a process of its own."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [BENCH, *map(str, arguments)]
        self._started.append(subprocess.Popen(command, cwd=self.root, start_new_session=True, **streams | options))
        return self._started[-1]

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.terminate()
            process.communicate()
        if self._instance:
            self._instance.dispose()
        self._started, self._instance = [], None
