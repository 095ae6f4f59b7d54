"""The public functions: they check arguments, broadcast, and choose a backend."""
