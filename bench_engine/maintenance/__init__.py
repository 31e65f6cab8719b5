"""Check a deployment's access and storage, and remove what it has left behind."""
