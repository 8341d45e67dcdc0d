"""The web page. It calls only what `mmface_jax` exports."""
