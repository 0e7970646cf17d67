"""One trial: its keys, the files that it reads and writes, and the objects that are built from its settings."""
