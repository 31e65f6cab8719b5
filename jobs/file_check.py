"""The code location `project_files` of `bench ui`. It defines nothing, and fails to load while a file is invalid.

The UI then shows the fault, while the location `bench` stays loaded and its sensors go on.
"""

import dagster as dg

from bench_core.config.accepted_file import AcceptedFile
from bench_core.config.locate import require_project
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.project import Project


def _checked() -> dg.Definitions:
    root, faults = require_project(), []
    try:
        Project.load(root)
    except BadInput as error:
        faults.append(f"{error}\nUntil that is mended, runs use the last files that were valid.")
    for file in (QuarantineFile, AcceptedFile):
        try:
            file.read(root)
        except BadInput as error:
            faults.append(f"{error}\nUntil that is mended, the file counts as empty and the job `incidents` fails.")
    try:
        Corrections.read(root)
    except BadInput as error:
        faults.append(f"{error}\nUntil that is mended, the last corrections stand and the job `incidents` fails.")
    if faults:
        raise BadInput("\n".join(faults))
    return dg.Definitions()


defs = _checked()
