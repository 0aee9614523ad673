"""Proving that two whole models have the same meaning, where they are spelled too differently for a chain of windows.

Two exports of one transformer pack their weights, place their scales and build their masks in ways of their own. No
small window holds such a difference, so here both models are traced whole, and terms reach back as far as they need to.
Only the meaning is shown: nothing here speaks of rounding or overflow.

In reading order:

| Module | What it is |
|---|---|
| `lockstep` | The way in: the walk over `after`, which merges each value that it proves equal to one of `before` |
| `frontier` | How far back the terms of two values must reach |
| `cut_elements` | Terms that stop at that frontier, know the domain of the inputs, and have a softmax as one term |
| `softmax` | Recognizing a softmax among primitives |
| `hiding` | Which scores a mask hides, and when their weights are exactly 0 |
| `blind_rows` | The same where a row may have no visible key |
| `proportion` | Whether two terms are equal up to a constant factor |
| `tabulation` | Whether a table of sines is what the other model computes |
| `guesses` | A second way in: the same terms for one window, such as an attention block against its fused op |
"""
