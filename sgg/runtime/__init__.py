"""Devices, precision, memory, and several workers."""
