"""The prover. docs/proofs.md says what a proof means, and what it trusts."""
