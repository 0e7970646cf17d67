"""Motifs, VCTree and Transformer, which give each object a context."""
