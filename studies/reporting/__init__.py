"""Summaries, tables, figures and the HTML report."""
