"""The prover, and the theorems that it checks."""
