"""Print each op's seconds and count in a CPU's `.xplane.pb`, by JAX's own reader. It runs in MaxText's environment."""

import json
import sys
from collections import defaultdict

import jax

totals = defaultdict(lambda: [0, 0])
for plane in jax.profiler.ProfileData.from_file(sys.argv[1]).planes:
    for event in (event for line in plane.lines for event in line.events):
        if "hlo_op" in (stats := dict(event.stats)):
            total = totals[f"{stats['hlo_module']}({stats['program_id']}) {stats['hlo_op']}"]
            total[0] += event.duration_ns / 1e9
            total[1] += 1
print(json.dumps(totals))
