"""The prover, and the theorems that it checks. `certificate.certify` runs them."""
