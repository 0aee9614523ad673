"""The checker: inputs, the judge, and proofs. It shares no code with the rules."""
