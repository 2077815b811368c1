"""A page for people who must decide whether to trust a policy."""

from foretree.report.page import write_report

__all__ = ["write_report"]
