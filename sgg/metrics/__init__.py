"""The field's evaluation protocols, streaming and batched. Scores are in percent."""
