"""The three relation models, or backbones, and the pair head that they share."""
