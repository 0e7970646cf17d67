"""The training loop, with its loader, optimiser and checkpoints."""
