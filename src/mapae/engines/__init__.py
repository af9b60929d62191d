"""Who advances a run, and when."""
