"""Arithmetic on boxes and on rows that are grouped by image."""
