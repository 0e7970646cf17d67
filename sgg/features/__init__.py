"""What a relation model sees of each object and each pair."""
