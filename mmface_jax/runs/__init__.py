"""What lies on disk: runs, their checkpoints and metrics, and exported models."""
