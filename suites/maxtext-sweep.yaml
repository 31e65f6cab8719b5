# yaml-language-server: $schema=../schemas/suite.json
# Replaces the Airflow DAG maxtext_sweep_gke_example_dag. Manual.
owner: maxtext-performance

benchmarks:
  - model: maxtext-16b
    hardware: v4-128
    images: [stable]
    sweep: {M_PER_DEVICE_BATCH_SIZE: [2, 4, 8]}
    framework: maxtext
    seq_len: 2048
    precision: bf16
    steps: 10
    history: {job_name: "{model}-{point}-{hardware}"}
    train:
      cluster: pufferfish
      timeout: 60m
      env:
        DATASET: gs://${env:BENCH_DATASET_BUCKET:-change-me}
      command: >
        python3 -m maxtext.trainers.pre_train.train src/maxtext/configs/base.yml
        run_name="$BENCH_RUN_NAME" base_output_directory="$BENCH_OUTPUT" dataset_path="$DATASET"
        enable_checkpointing=false global_parameter_scale=16 steps=10
        profiler=xplane skip_first_n_steps_for_profiler=8 profiler_steps=2
      profile: "{output}/**/*.xplane.pb" # of the last two steps, so that eight run without the profiler
