"""Print one algorithm of Pinocchio's as the C that CasADi generates. It needs `pinocchio.casadi`.

python casadi_source.py URDF ALGORITHM FRAME [--floating-base]
"""

import sys

sys.path.pop(0)  # the suite's pinocchio.py lies beside this file

import casadi
import pinocchio
from pinocchio import casadi as symbolic


def source(urdf, algorithm, link, floating):
    numeric = pinocchio.buildModelFromUrdf(urdf, *[pinocchio.JointModelFreeFlyer()] * floating)
    model, frame = symbolic.Model(numeric), numeric.getFrameId(link, pinocchio.BODY)
    data = model.createData()
    q, v, a = (casadi.SX.sym("x", n) for n in (model.nq, model.nv, model.nv))

    def pose():
        symbolic.forwardKinematics(model, data, q)
        return symbolic.updateFramePlacement(model, data, frame).homogeneous

    def jacobian():
        return symbolic.computeFrameJacobian(model, data, q, frame, pinocchio.LOCAL_WORLD_ALIGNED)

    parts = {
        "fk": pose,
        "jacobian": jacobian,
        "rnea": lambda: symbolic.rnea(model, data, q, v, a),
        "crba": lambda: casadi.triu2symm(casadi.triu(symbolic.crba(model, data, q))),
        "aba": lambda: symbolic.aba(model, data, q, v, a),
    }
    names = ("fk", "jacobian", "rnea") if algorithm == "combined" else (algorithm,)
    inputs = [q, v, a] if {"rnea", "aba"} & set(names) else [q]
    # CasADi's matrices are column-major.
    results = [casadi.densify(parts[name]().T) for name in names]
    generator = casadi.CodeGenerator("generated")
    generator.add(casadi.Function("generated", inputs, results, {"cse": True}))
    return generator.dump()


if __name__ == "__main__":
    print(source(*sys.argv[1:4], "--floating-base" in sys.argv))
