"""The trainable layers that give each object and each pair its features, one module for each source."""
