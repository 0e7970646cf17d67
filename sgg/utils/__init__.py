"""The base class of all settings, and dotted keys."""
