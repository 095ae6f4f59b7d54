"""From a description to an immutable model: coordinates, tree levels, frames and parameters."""
