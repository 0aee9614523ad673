"""Runtimes as the subject: calling one, and finding the node of a model that it computes wrongly."""
