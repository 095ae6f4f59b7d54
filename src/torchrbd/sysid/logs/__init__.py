"""From a CSV file to samples: `reader` gives a checked log, and `signals` filters it."""
