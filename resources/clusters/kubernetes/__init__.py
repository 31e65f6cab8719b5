"""A Kubernetes cluster. Imported only by projects that use one."""
