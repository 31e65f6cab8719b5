# yaml-language-server: $schema=../schemas/suite.json
# A night runs the trainer's last commit before it. A probe runs the commit that it is given.
owner: demo
smallest_slowdown_pct: 20 # a shared CPU is noisy

benchmarks:
  - model: tiny-mlp
    hardware: cpu
    images: [host]
    steps: 800
    source: {repo: trainer, version: trainer, env: TRAINER_COMMIT}
    train:
      timeout: 2m
      env: {OPENBLAS_NUM_THREADS: "1"}
      command: |
        commit=${TRAINER_COMMIT:-$(git -C trainer rev-list -1 --before="$BENCH_NIGHT 00:00 UTC" main)}
        git -C trainer show "$commit:train.py" > "$BENCH_OUTPUT/train.py"
        "$BENCH_PYTHON" "$BENCH_OUTPUT/train.py" "$commit" "$BENCH_OUTPUT/trace.json"
      profile: "{output}/trace.json"
