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
