"""Store, load and launch compiled kernels."""
