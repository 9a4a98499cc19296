"""Fast log Expected Improvement with proved error bounds."""
