"""A trial's settings, and where their values come from."""
