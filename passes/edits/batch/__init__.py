"""Freeing a batch whose size an export has baked in: what `--dynamic` proposes. `verify/edits/` checks the result.

A *row* is one member of the batch. A value either holds rows, or is *shared* by all of them. Shared values stay exactly
what they were, old sizes included. `freeing.py` goes through the nodes, and makes each one that reads rows take any
number of them.
"""
