import torchrbd as rbd

# The five core algorithms under one signature.
CORE = {
    "forward_kinematics": lambda m, q, v, a, **out: rbd.forward_kinematics(
        m, q, m.link_names[-1], **out
    ),
    "jacobian": lambda m, q, v, a, **out: rbd.jacobian(m, q, m.link_names[-1], **out),
    "rnea": lambda m, q, v, a, **out: rbd.rnea(m, q, v, a, **out),
    "crba": lambda m, q, v, a, **out: rbd.crba(m, q, **out),
    "aba": lambda m, q, v, a, **out: rbd.aba(m, q, v, a, **out),
}

# The other kernels, each with one result, for a floating robot that has a `link1`.
TOOLBOX = {
    "integrate": lambda m, q, v, a: rbd.integrate(m, q, v),
    "difference": lambda m, q, v, a: rbd.difference(m, q, 1 + q),
    "interpolate": lambda m, q, v, a: rbd.interpolate(m, q, 1 + q, 0.3),
    "pose_error": lambda m, q, v, a: rbd.pose_error(
        *rbd.forward_kinematics(m, q, ["link0", "link1"]).unbind(-3)
    ),
    "relative_jacobian": lambda m, q, v, a: rbd.jacobian(m, q, "link1", relative_to="link0"),
    "frame_velocity": lambda m, q, v, a: rbd.frame_velocity(m, q, v, "link1"),
    "frame_acceleration": lambda m, q, v, a: rbd.frame_acceleration(m, q, v, a, "link1"),
    "jacobian_dot": lambda m, q, v, a: rbd.jacobian_dot(m, q, v, "link1"),
    "bias_forces": lambda m, q, v, a: rbd.bias_forces(m, q, v),
    "gravity_torque": lambda m, q, v, a: rbd.gravity_torque(m, q),
    "coriolis_matrix": lambda m, q, v, a: rbd.coriolis_matrix(m, q, v),
    "mass_matrix_inverse": lambda m, q, v, a: rbd.mass_matrix_inverse(m, q),
    "passive_torque": lambda m, q, v, a: rbd.passive_torque(m, q, v),
    "kinetic_energy": lambda m, q, v, a: rbd.kinetic_energy(m, q, v),
    "potential_energy": lambda m, q, v, a: rbd.potential_energy(m, q),
    "operational_space_inertia": lambda m, q, v, a: rbd.operational_space_inertia(m, q, "link1"),
    "center_of_mass": lambda m, q, v, a: rbd.center_of_mass(m, q),
    "com_jacobian": lambda m, q, v, a: rbd.com_jacobian(m, q),
    "centroidal_map": lambda m, q, v, a: rbd.centroidal_map(m, q),
    "centroidal_momentum": lambda m, q, v, a: rbd.centroidal_momentum(m, q, v),
    "rnea_derivatives": lambda m, q, v, a: rbd.rnea_derivatives(m, q, v, a)[0],
    "aba_derivatives": lambda m, q, v, a: rbd.aba_derivatives(m, q, v, a)[0],
    "frame_derivatives": lambda m, q, v, a: rbd.frame_derivatives(m, q, v, a, "link1")[1],
    "integrate_derivatives": lambda m, q, v, a: rbd.integrate_derivatives(m, q, v)[1],
    "regressor": lambda m, q, v, a: rbd.regressor(m, q, v, a),
    "constrained_dynamics": lambda m, q, v, a: rbd.constrained_dynamics(m, q, v, a, "link1")[0],
    "impulse_dynamics": lambda m, q, v, a: rbd.impulse_dynamics(m, q, v, "link1")[0],
}
