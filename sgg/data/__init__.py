"""On-disk formats, the one in-memory form that they load into, and what training derives from it."""
