"""`sb3-nature report`: one page and one table for a sweep, or for any zoo log folder."""

from sb3_nature.commands.report.page import write_report

__all__ = ["write_report"]
