"""Render a command stage as Kubernetes objects. Nothing here talks to a cluster."""
