"""The points at which two shapes touch."""
