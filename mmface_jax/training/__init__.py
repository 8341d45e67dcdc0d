"""The training state, step and loop, on any devices and hosts. It knows no method by name."""
