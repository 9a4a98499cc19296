"""Huge pages for results that XLA allocates, as NumPy asks for its own large arrays on Linux.

With small pages, the first write to a fresh buffer takes longer than the kernel does.
"""

import ctypes
import mmap
from collections.abc import Iterable

from numpy._core import multiarray

from certified_logei._arguments import Array

FROM_BYTES = 1 << 22  # NumPy's threshold


def advise(arrays: Iterable[Array]) -> None:
    """For the pages that lie wholly inside each contiguous array. It changes no contents."""
    if not (hasattr(mmap, "MADV_HUGEPAGE") and multiarray._get_madvise_hugepage()):  # type: ignore[attr-defined]
        return  # not Linux, or NUMPY_MADVISE_HUGEPAGE=0
    for x in arrays:
        if x.nbytes >= FROM_BYTES:
            skipped = -x.ctypes.data % mmap.PAGESIZE
            length = (x.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
            start = ctypes.c_void_p(x.ctypes.data + skipped)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
