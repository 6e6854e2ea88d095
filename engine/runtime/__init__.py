"""Content-addressed tasks, the disk cache, the scheduler and the worker processes."""
