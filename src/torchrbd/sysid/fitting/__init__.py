"""From samples to parameters and their uncertainty. `fit` calls the rest in order."""
