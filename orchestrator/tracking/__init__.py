"""Copying an output folder into MLflow."""
