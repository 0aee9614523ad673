"""Range analysis: bounds on every value of a graph in strict mode, for all sizes and inputs in a domain.

Each node is traced, and each primitive has a rule from the bounds of its operands to those of its result, with the
rounding of a real runtime allowed for. Bounds may be too wide and are never too narrow: where no rule applies, a value
could be anything. The prover uses them to rule out overflow, and so do the fp16 commands.

In reading order:

| Module | What it is |
|---|---|
| `bounds` | What is known of one tensor, and what rounding does to that |
| `analysis` | The way in: the walk over a graph's nodes and subgraphs |
| `control` | Bounds across the border of a subgraph, and the invariant of a loop |
| `primitives` | The choice of a rule for each primitive |
| `pointwise`, `views`, `sums` | The rules for those that map, move and combine elements |
| `reshapes` | Which channels keep their own bounds under a new shape |
| `relations` | What ties a tensor to an earlier one, which bounds a norm or a softmax |
| `guards` | What a test for NaN leaves of a tensor |
| `curves` | Functions of one tensor, taken piece by piece, which bounds an activation |
| `edges` | The first or last element of each row, which shows that a mask leaves a key visible |
| `pools` | That each window of a pool holds more than padding |
| `integers` | Lower bounds that a fused op demands of its lengths |
| `exact` | Another way in: bounds on traced tensors in exact mode, for proofs of meaning |
"""
