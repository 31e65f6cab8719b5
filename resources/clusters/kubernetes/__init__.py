"""A Kubernetes cluster. Only `kind.py` is imported before a connection is needed."""
