"""A Slurm cluster, reached on a login node or through ssh."""
