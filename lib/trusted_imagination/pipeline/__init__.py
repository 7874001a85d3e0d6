"""What the Makefile, DVC and the notebooks need of a checkout."""
