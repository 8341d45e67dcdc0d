"""One module or folder per method, with its config keys, its networks and its losses."""
