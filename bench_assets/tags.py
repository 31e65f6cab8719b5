"""Our tags on Dagster's runs and steps. Stored runs have these names, so none may change."""

from bench_core.config.suite_file import StageName

# What a run is asked to do. The first three may also come as the config of `bench_launch`.
NIGHT = "bench/night"
IMAGE_DIGEST = "bench/image_digest"
ONLY_IF_MISSING = "bench/only_if_missing"
SUITE = "bench/suite"
TRIGGER = "bench/trigger"  # what a sensor launched it for
INGESTED = "bench/ingested"  # the stored attempt that it brings into the lineage, launching nothing

EXPERIMENT = "bench/experiment"  # the one that it has run
BISECTION = "bench/bisection"  # likewise
BISECTION_DUE = "bench/bisection_due"  # the sensor has launched it, so it spends `bisect_chip_hours`

# What the run coordinator limits.
CLUSTER = "bench/cluster"
SEQUENCE = "bench/sequence"

# On the runs that confirm a slowdown, and on those that plan them.
CONFIRMATION = "bench/confirmation"
SUSPECT = "bench/suspect"
RESERVED_CHIP_HOURS = "bench/reserved_chip_hours"
STATE = "bench/state"  # of the rows and files that a plan was made for

# The processes that work on a run. The UI hides tags that start like these.
RUN_PROCESS = ".dagster/bench_worker"
STEP_PROCESS = ".dagster/bench_step/"  # and then the step's name

# On steps.
PROJECT = "bench/project"  # every step of ours has it
STAGE = "bench/stage"  # a step that may launch a workload has it


def inherited_attempt(stage: StageName) -> str:
    """Name the tag in which a run of an earlier release, and so its retry, holds a stage's attempt."""
    return f"bench/{stage}_attempt"
