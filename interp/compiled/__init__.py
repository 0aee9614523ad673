"""The machine that runs tapes. Numba compiles it once, to one signature, and caches it on disk."""
