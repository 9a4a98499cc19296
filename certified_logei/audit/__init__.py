"""Hunt for the errors of any implementation of our functions, and gate a release on them."""

from certified_logei.audit.baseline import BaselineError
from certified_logei.audit.findings import Finding
from certified_logei.audit.loading import load
from certified_logei.audit.page import to_html
from certified_logei.audit.report import Report
from certified_logei.audit.run import audit

__all__ = ["BaselineError", "Finding", "Report", "audit", "load", "to_html"]
