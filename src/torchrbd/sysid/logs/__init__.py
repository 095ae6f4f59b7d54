"""From files to samples: text or bags, then tables, then one log and one motion for each run."""
