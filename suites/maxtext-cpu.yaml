# yaml-language-server: $schema=../schemas/suite.json
# Real MaxText on this machine's CPU. The first stage to run installs it; see maxtext-cpu/maxtext.sh.
owner: bench-assets

x-common: &common
  images: [host]
  framework: maxtext
  seq_len: 128
  precision: bf16

x-stage: &stage
  cluster: here
  timeout: 20m

# MaxText prints step times to the millisecond, which is too coarse for a model this small. Its metrics file is exact.
x-train: &train
  <<: *stage
  command: bash suites/maxtext-cpu/maxtext.sh train steps=12
  metrics: "{output}/metrics.jsonl"

benchmarks:
  - <<: *common
    model: tiny-llama
    hardware: cpu
    steps: 12
    sweep: {M_PER_DEVICE_BATCH_SIZE: [2, 8]}
    train:
      <<: *train
      command: >
        bash suites/maxtext-cpu/maxtext.sh train steps=12
        profiler=xplane skip_first_n_steps_for_profiler=9 profiler_steps=3
      profile: "{output}/**/*.xplane.pb"

  # One step of training writes a real Orbax checkpoint. It stands in for MaxText's Hugging Face converter, which
  # takes a model's shape from a built-in table.
  - <<: *common
    model: tiny-mixtral
    hardware: cpu
    global_batch: 4
    steps: 12
    convert:
      <<: *stage
      command: >
        bash suites/maxtext-cpu/maxtext.sh train --mixtral steps=1 per_device_batch_size=4
        enable_checkpointing=true async_checkpointing=false run_name=converted base_output_directory="$BENCH_CHECKPOINT"
    train:
      <<: *train
      command: >
        bash suites/maxtext-cpu/maxtext.sh train --mixtral steps=12 per_device_batch_size=4
        enable_checkpointing=true async_checkpointing=false
        load_parameters_path="$BENCH_CHECKPOINT/converted/checkpoints/0/items"

  # Five layers in six have a sliding window.
  - <<: *common
    model: tiny-gemma
    hardware: cpu
    global_batch: 2
    steps: 12
    train:
      <<: *train
      command: bash suites/maxtext-cpu/maxtext.sh train --gemma steps=12 per_device_batch_size=2

  # Three layers in four have linear attention.
  - <<: *common
    model: tiny-qwen-next
    hardware: cpu
    global_batch: 2
    steps: 12
    train:
      <<: *train
      command: bash suites/maxtext-cpu/maxtext.sh train --qwen-next steps=12 per_device_batch_size=2

  # Compiled for a TPU slice, on this machine's CPU.
  - <<: *common
    model: tiny-llama
    hardware: v5e-16
    variant: aot
    global_batch: 32
    compile: &compile
      <<: *stage
      hardware: cpu
      command: bash suites/maxtext-cpu/maxtext.sh compile compile_topology=v5e-16 per_device_batch_size=2

  # Trains only if it compiles.
  - <<: *common
    model: tiny-llama
    hardware: cpu
    variant: gated
    global_batch: 2
    steps: 12
    compile: *compile
    train:
      <<: *train
      env: {M_PER_DEVICE_BATCH_SIZE: 2}
