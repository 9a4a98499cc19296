"""An audit as one line of a test suite."""

import os
from typing import Any

from certified_logei.audit import Report, audit
from certified_logei.audit.loading import Function
from certified_logei.audit.terminal import printable


def assert_no_regression(
    target: Function | str, baseline: str | os.PathLike[str], **options: Any
) -> Report:
    """Fail if `target` has a fault that is new or worse than in the file `baseline`.

    The claim (function, formats, ranges and so on) is read from the baseline. `options` are those
    of `certified_logei.audit.audit`, such as `framework="torch"` or `update_baseline=True`.

    Raises
    ------
    AssertionError
        With the input, the result and a reproducer of each regression.
    certified_logei.audit.BaselineError
        If the baseline is missing, damaged or made for another claim.

    Examples
    --------
    >>> import tempfile
    >>> from certified_logei.three_branch import log_h
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = f"{directory}/baseline.json"
    ...     _ = audit(log_h, dtype="float32", z_range=(1, 2), baseline=path, update_baseline=True)
    ...     assert_no_regression(log_h, path).passed
    True
    """
    __tracebackhide__ = True
    report = audit(target, baseline=os.fspath(baseline), **options)
    if not report.passed:
        raise AssertionError(printable("\n".join([report.verdict, *map(str, report.blocking)])))
    return report
