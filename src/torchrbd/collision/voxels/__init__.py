"""Signed distances on voxels, from a mesh or a point cloud."""
