"""Writing a file so that a failure leaves what was there before."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block finishes."""
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # a pipe or a device must not be replaced, and a directory cannot be
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist.")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as directory:
        scratch = Path(directory, target.name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
