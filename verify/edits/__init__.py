"""Checking the edits that change what a model takes, and so are no equivalences: a freed batch, and fixed inputs."""
