"""Turns result files into the summaries, data and chart of docs/reference/performance.md."""
