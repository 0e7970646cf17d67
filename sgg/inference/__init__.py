"""Using a trained model, on a dataset or on any photograph."""
