"""A format is one module and one line, as docs/logs.md says."""

import json
import os
import re
import shutil
import subprocess
import sys

from tests.event_files import event_file
from tests.projects import REPOSITORY, benchmark


def test_the_example_in_the_docs_is_a_whole_format(sandbox, tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    shutil.copytree(REPOSITORY / "bench_core", copy / "bench_core")
    formats = copy / "bench_core/logs/formats"
    (module,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/logs.md").read_text(), re.DOTALL)
    (formats / "acme.py").write_text(module)
    registry = formats / "__init__.py"
    registry.write_text(registry.read_text().replace('    "jsonl",\n', '    "acme",\n    "jsonl",\n'))

    def bench(*arguments):
        command = [sys.executable, "-c", "from bench_cli.main import start; start()", *map(str, arguments), "--json"]
        environment = os.environ | {"PYTHONPATH": str(copy)}
        return json.loads(subprocess.check_output(command, cwd=sandbox.root, env=environment))

    steps = "".join(f"acme step={n} time=2.5 loss=3.0\n" for n in range(1, 9))
    (row,) = bench("mfu", sandbox.write("log", f"acme config batch=32 seq=4096\n{steps}"))
    assert row["framework"] == "acme"
    assert row["step_time_s"] == 2.5
    assert row["global_batch"] == 32

    (row,) = bench("mfu", sandbox.write("events", event_file({"acme/step_time": [1.5] * 8}, {})))
    assert row["framework"] == "acme"
    assert row["step_time_s"] == 1.5

    sandbox.suite(benchmark() | {"framework": "acme"})
    assert bench("validate")["cells"] == 1


def test_loading_a_suite_imports_no_parser():
    script = "import sys, bench_core.config.suite_file; assert 'bench_core.logs.parser' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
