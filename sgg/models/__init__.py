"""The relation model: features, a backbone and the pair head."""
