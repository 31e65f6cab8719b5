"""From a log's steps and a model's shape to a step time, FLOPs and an MFU."""
