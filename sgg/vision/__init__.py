"""The frozen networks that find and describe boxes, and the cache of their outputs."""
