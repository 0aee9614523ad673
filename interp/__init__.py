"""The reference interpreter: graphs are lowered to tapes, which one compiled loop runs."""
