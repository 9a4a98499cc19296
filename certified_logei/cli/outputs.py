"""Refusing an output file before the work is done, not after."""

import os
from pathlib import Path


def check_writable(name: str | Path) -> None:
    path = Path(name)
    if path.is_dir():
        raise ValueError(f"Cannot write {name}: it is a directory.")
    if path.exists() and not path.is_file():  # a pipe or a device is written in place
        return
    directory = path.resolve().parent
    if not directory.is_dir():
        raise ValueError(f"Cannot write {name}: its directory does not exist.")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {name}: its directory is read-only.")
