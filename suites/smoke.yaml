# yaml-language-server: $schema=../schemas/suite.json
# Two small transformers, each converted once and then trained at two batch sizes, on this machine.
owner: bench-assets

x-smoke: &smoke
  hardware: cpu
  images: [host]
  sweep: {BATCH: [4, 16]}
  seq_len: 64
  precision: fp32
  steps: 40
  train:
    cluster: here
    timeout: 5m
    command: |
      "$BENCH_PYTHON" -P -m bench_core.smoke train --batch "$BATCH" --seq-len 64 --steps 40

benchmarks:
  - <<: *smoke
    model: tiny-mha
    convert:
      cluster: here
      command: |
        "$BENCH_PYTHON" -P -m bench_core.smoke convert tiny-mha

  - <<: *smoke
    model: tiny-gqa
    convert:
      cluster: here
      command: |
        "$BENCH_PYTHON" -P -m bench_core.smoke convert tiny-gqa
