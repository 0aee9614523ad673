"""The prover: whether one side of a window may replace the other, at all sizes and values.

Both sides are traced to primitives. One element of each output, at a symbolic index, then becomes a term, and the two
terms are compared. The answer is a `Level`, which says how much is proved. The prover never refutes: where it cannot go
on it raises `TooHard` or gives a lower level, and the rewrite is left to the tests. docs/proofs.md says what a proof
means, and what it trusts.

In reading order, from the outside in:

| Module | What it is |
|---|---|
| `prover` | The way in: the cache of proofs, the case of size 0, the check for overflow |
| `attempt` | The levels, and the steps of one attempt at a proof |
| `trace` | A side as primitives, with all that it takes for it to run |
| `folds`, `evaluator`, `enclosures` | Confirming what the interpreter gives for a node of constants |
| `terms` | What an element is, and the table of all kinds of term |
| `integers`, `floats`, `tables` | The constructors of terms, which simplify as they build |
| `index_functions` | From a traced tensor and an index to a term |
| `substitution`, `ground`, `smt` | Replacing parts of a term, computing it with NumPy, asking Z3 about it |
| `matching` | Whether two terms are the same operations on the same elements |
| `enumeration` | Whether they agree on every 16-bit float |
| `constants`, `rescaling`, `reals` | Whether only constant factors differ, or they are at least equal as reals |
| `forms` | The key by which identical layers share a proof |
| `audit` | The second derivation of what the rules' dim algebra concluded |
| `chain`, `alignment`, `hints`, `propagation` | Two whole models, proved window by window |
"""
