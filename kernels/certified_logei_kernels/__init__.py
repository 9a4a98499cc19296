"""The floating-point programs that run, written once for every back end."""
