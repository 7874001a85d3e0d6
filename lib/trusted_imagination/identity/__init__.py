"""Name what a result depends on, by its behaviour and by its values."""
