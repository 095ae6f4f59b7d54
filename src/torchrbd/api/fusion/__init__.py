"""`fuse`: a user's function of one sample as one kernel."""
