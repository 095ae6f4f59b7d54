"""Fit spheres to a part's shapes. `outlines.spheres_for` is the way in."""
