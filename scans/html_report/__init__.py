"""A scan as one HTML file that needs nothing else: no script, no network, and no Django to make it."""

from scans.html_report.page import render

__all__ = ["render"]
