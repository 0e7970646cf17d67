"""Reading and writing files: our own records, users' JSON, and torch's formats."""
