"""Variations of a seed, which is a small model on which some pass fires. They follow from each op's schema.

A *change* sets one thing: an attribute, a rank, a type, an opset, a constant, or how a value is used. It is made on a
`Sketch`, and the nodes around it are then *fitted*, so that the model is still valid.
"""
