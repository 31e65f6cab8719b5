"""The artifact store, in a folder or a bucket, and the attempts and checkpoints that it holds."""
