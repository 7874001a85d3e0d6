"""Experiments on frozen observations. Each takes a victim, and returns one row a probe."""
