"""The columns of `run_summary`, with their kinds. Dashboards and exports use these names."""

from typing import Literal

Kind = Literal["text", "integer", "float", "boolean", "timestamp"]

_NAMES: dict[Kind, str] = {
    "text": """
        run_id model_id software_id hardware_id storage_id experiment_id benchmark_type cluster_name cloud_region
        run_source run_type run_release_status result_error update_person_ldap reviewer_ldap
        workload_type workload_precision workload_optimizer workload_manager workload_others metrics_other
        hardware_topology hardware_num_slices hardware_num_superblocks hardware_nccl_driver_nickname
        configs_framework configs_container_version configs_env configs_xla_flags configs_dataset configs_reviewer
        configs_other logs_artifact_directory logs_profile logs_cloud_logs logs_comments logs_other
        checkpointing_file_format training_dataset_file_format k8_jobset_yaml_file_path gcs_metrics_bucket
        gcsfuse_csi_driver source_bucket
    """,
    "integer": """
        hardware_num_chips hardware_num_nodes hardware_num_cores workload_gbs workload_mbs workload_sequence_length
        metrics_num_steps max_steps max_epochs training_dataset_samples data_loader_num_workers
        data_loader_prefetch_factor checkpointing_interval_every_n_steps checkpointing_individual_file_size
    """,
    "float": """
        metrics_step_time metrics_mfu metrics_tokens_per_second metrics_tflops_per_second metrics_e2e_time
        checkpointing_size_in_gibs
    """,
    "boolean": "result_success is_run_externally_visible checkpointing_async",
    "timestamp": "start_time end_time update_timestamp",
}

RUN_SUMMARY: dict[str, Kind] = {name: kind for kind, names in _NAMES.items() for name in names.split()}
