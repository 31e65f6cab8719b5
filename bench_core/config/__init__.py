"""Read and check a project's files: `bench.yaml`, `suites/*.yaml` and `catalogue.yaml`."""
