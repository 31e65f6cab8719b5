# For plain `dagster dev` in this folder. `bench ui` and `bench run` use .bench/dagster/dagster.yaml.
telemetry:
  enabled: false
nux:
  enabled: false
