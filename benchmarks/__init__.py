"""Timings of the product's real code paths. docs/performance.md holds the figures."""
