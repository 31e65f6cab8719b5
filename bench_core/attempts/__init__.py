"""One try at one stage of a cell: its record, its workload, and the verdict on it."""
