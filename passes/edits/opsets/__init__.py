"""`--opset` and `--lower`: writing each node with what a given opset has, and without given ops.

`conversion.py` walks the graph, and asks the other modules for ways to write a node. Each way fills in a `Draft`.
"""
