"""MuJoCo's model of physics: contact detection, soft constraints, their solver and integrators."""
