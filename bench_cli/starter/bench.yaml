# yaml-language-server: $schema=schemas/bench.json
# Where things run. Logs, rows and Dagster's own state go in .bench/, beside this file.
environment: dev

images:
  host: local # this machine's own software

clusters:
  here: {kind: local, max_concurrent: 1} # one at a time, so that benchmarks do not slow each other
