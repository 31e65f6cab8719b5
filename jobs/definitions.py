"""The code location, for the project that `BENCH_PROJECT` names or else the nearest one."""

from bench_core.config.locate import require_project
from jobs.build import build_definitions
from resources.services import Services

defs = build_definitions(Services.load(require_project()))
