"""The victim protocol, the reference victims, and their weights."""
