# yaml-language-server: $schema=../schemas/suite.json
# Replaces the Airflow DAG a3ultra_recipes_mixtral-8x7b_maxtext. The batch, sequence and precision come from the recipe.
owner: gpu-recipes
schedule: "0 2 * * 5"

benchmarks:
  - model: mixtral-8x7b
    hardware: a3ultra-256
    images: [maxtext-gpu]
    train:
      cluster: ultra
      timeout: 100m
      helm:
        repo: ${env:BENCH_RECIPES_REPO:-https://github.com/AI-Hypercomputer/gpu-recipes}
        ref: 9b1c797
        chart: src/helm-charts/a3ultra/maxtext-training
        values: [training/a3ultra/mixtral-8x7b/maxtext-pretraining-gke/values.yaml]
        set_file:
          maxtext_config: src/frameworks/a3ultra/maxtext-configs/mixtral-8x7b-256gpus-a3u-bf16.yaml
        set:
          workload.image: "{image}"
          workload.steps: 30
          volumes.gcsMounts[0].bucketName: ${env:BENCH_BUCKET:-change-me}
          # MaxText takes a setting from a variable, and this is the chart's one list of those. It profiles the last steps.
          network.otherSettings[0].name: M_PROFILER
          network.otherSettings[0].value: xplane
          network.otherSettings[1].name: M_SKIP_FIRST_N_STEPS_FOR_PROFILER
          network.otherSettings[1].value: 27
          network.otherSettings[2].name: M_PROFILER_STEPS
          network.otherSettings[2].value: 3
      metrics: gs://${env:BENCH_BUCKET:-change-me}/maxtext/{release}*/tensorboard/*/events.out.tfevents.*
      profile: gs://${env:BENCH_BUCKET:-change-me}/maxtext/{release}*/tensorboard/**/*.xplane.pb
