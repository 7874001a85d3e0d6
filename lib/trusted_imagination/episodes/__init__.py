"""Closed-loop episodes: playing, storing and verifying them."""
