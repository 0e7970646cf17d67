"""Debiasing methods. Each built-in one is a folder here, and `registry` finds it without being told.

A folder's `__init__.py` has the method's settings and imports no torch, so that an experiment is planned at once. The
module beside it has the method's class.
"""
