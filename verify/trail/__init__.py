"""The *trail* of a certificate: every window that `optimize` made, in order, and following it without any rule.

    forms      a window as JSON, with numbered slots for its names and weights
    weights    those weights: by hash, by how they follow from others, or in full
    claims     what is said of a window, and whether new evidence bears that out
    reading    makes each window again from its form, out of the graph as it then stands
    writing    the trail of a run of the passes
    splicing   a walk over a graph that cuts each window out of it again, and puts its other side in
    replay     has each of those windows checked, and holds the evidence to what the certificate claims

Only `claims` and the last two are trusted. Whatever the others make of a forged trail is checked like any rewrite.
"""
