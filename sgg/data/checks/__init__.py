"""Finding mistakes in a user's data."""
