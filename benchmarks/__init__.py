"""Us beside the baselines, in one run. docs/performance.md gives the method."""
