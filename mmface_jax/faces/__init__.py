"""Finding faces in photos, and bringing them into one frame."""
