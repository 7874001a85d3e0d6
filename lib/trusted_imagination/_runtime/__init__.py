"""What serves the method and knows nothing of it: processes, files and settings."""
