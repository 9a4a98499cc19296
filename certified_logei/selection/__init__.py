"""The best k candidates by exact log EI. proofs/selection.md says why the order is right."""

from certified_logei.selection.api import TopK, top_k

__all__ = ["TopK", "top_k"]
