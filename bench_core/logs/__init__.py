"""Turn the output of a training script into trainings, steps and failures. Nothing here computes a figure."""
