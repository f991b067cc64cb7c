"""Turns dumps and raw counters into the model. Every backend's and version's quirk ends here."""
