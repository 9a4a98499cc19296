"""Tables of predictions in files, read and written a block at a time as Arrow tables."""

try:
    import pyarrow  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Scoring files needs the extra `score` (pyarrow): pip install '.[score]' in the clone."
    ) from error
