"""From an experiment file to a checked list of trials and searches."""
