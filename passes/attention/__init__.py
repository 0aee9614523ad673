"""Finding attention by what it computes, and writing it as one op. The rules are in `rules/attention.py`.

Nothing here has to be right: each result is a guess, which is made only if the prover shows its meaning.

| Module | What it is |
|---|---|
| `probe` | Running a few nodes at small sizes, to see what they do |
| `block` | A softmax between two products, with its scale, softcap and masks |
| `heads` | Where the queries, keys and values come from: their heads, groups and cache |
| `masks` | What a mask hides: later keys, padding, or anything else |
| `reading` | All of that for one block, and how much of it a guess relies on |
| `standard`, `onnxruntime` | The fused ops of each target |
| `census` | How many blocks are left, for the summary |
| `rotation` | Rotary position embeddings |
"""
