"""MuJoCo, without geoms or constraints. Its forward dynamics factorises the mass matrix."""

import importlib.util

import mujoco
import numpy as np

from suite.cells import INPUTS, parts_of
from suite.conventions import Convention, pose_of
from suite.peers.base import Peer, Unsupported


class _Mujoco(Peer):
    def __init__(self, robot, settings):
        super().__init__(robot, settings)
        spec = mujoco.MjSpec.from_file(robot.path)
        spec.compiler.fusestatic = True
        spec.body(robot.frame).add_site(name="timed")  # a site outlives its body's fusion
        if robot.floating:
            spec.body(robot.root).add_freejoint()
        model = self.model = spec.compile()
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
        self.site = model.site("timed").id

    def convention(self, algorithm):
        joints = [self.model.joint(k).name for k in range(self.robot.floating, self.model.njnt)]
        return Convention(joints, wxyz=True, world_linear=True)


class Loop(_Mujoco):
    """Only the stages that each result needs."""

    def forward(self, cell, inputs):
        model, data, site, nv = self.model, mujoco.MjData(self.model), self.site, self.model.nv
        qpos, qvel, qacc = data.qpos, data.qvel, data.qacc
        position, rotation = data.site_xpos[site], data.site_xmat[site]
        bias, parts = np.empty(nv), parts_of(cell.algorithm)
        q, v, third = (*inputs, None, None)[:3]

        def pose(k, out):
            out[:3], out[3:] = position, rotation

        def jacobian(k, out):
            mujoco.mj_jacSite(model, data, out[:3], out[3:], site)

        def rnea(k, out):
            qvel[:], qacc[:] = v[k], third[k]
            mujoco.mj_comVel(model, data)
            mujoco.mj_rne(model, data, 1, out)

        def crba(k, out):
            mujoco.mj_makeM(model, data)
            mujoco.mj_fullM(model, data, out)

        def aba(k, out):
            qvel[:] = v[k]
            mujoco.mj_makeM(model, data)
            mujoco.mj_factorM(model, data)
            mujoco.mj_comVel(model, data)
            mujoco.mj_rne(model, data, 0, bias)
            mujoco.mj_solveM(model, data, out, (third[k] - bias)[None])

        stages = {
            "fk": (pose, (12,)),
            "jacobian": (jacobian, (6, nv)),
            "rnea": (rnea, (nv,)),
            "crba": (crba, (nv, nv)),
            "aba": (aba, (1, nv)),
        }
        needs_inertias = cell.algorithm != "fk"

        def loop():
            work = [(stages[part][0], np.empty((len(q), *stages[part][1]))) for part in parts]
            for k, row in enumerate(q):
                qpos[:] = row
                mujoco.mj_kinematics(model, data)
                if needs_inertias:
                    mujoco.mj_comPos(model, data)
                for stage, out in work:
                    stage(k, out[k])
            return [out for _, out in work]

        return loop

    def arrays(self, cell, result):
        return [
            pose_of(y[:, :3], y[:, 3:]) if part == "fk" else y
            for part, y in zip(parts_of(cell.algorithm), result, strict=True)
        ]


class Threaded(_Mujoco):
    """`mujoco.batch`. Its smallest stage is all that depends on positions; the mass matrix stays
    sparse, and results are written to the batch's own buffers."""

    def __init__(self, robot, settings):
        if importlib.util.find_spec("mujoco.batch") is None:
            raise Unsupported("this version has no mujoco.batch")
        super().__init__(robot, settings)

    def forward(self, cell, inputs):
        from mujoco.batch import Batch

        batch = Batch(self.model, cell.batch, self.settings.threads)
        fields = {"q": "qpos", "v": "qvel", "tau": "qfrc_applied"}
        for name, values in zip(INPUTS[cell.algorithm], inputs, strict=True):
            batch.bind(fields[name])[:] = values
        outputs = {
            "fk": ("site_xpos", "site_xmat"),
            "jacobian": ("site_xpos",),
            "crba": ("M",),
            "aba": ("qacc",),
        }
        bound = [batch.bind(name) for name in outputs[cell.algorithm]]
        stage = (
            mujoco.mjtStage.mjSTAGE_ACC if cell.algorithm == "aba" else mujoco.mjtStage.mjSTAGE_POS
        )
        body = self.model.site_bodyid[self.site]

        def call():
            batch.forward(stage=stage)
            if cell.algorithm == "jacobian":  # it is asked for at a point in the world
                return batch.jac(body, bound[0][:, self.site])
            return bound

        return call

    def arrays(self, cell, result):
        if cell.algorithm == "fk":
            return [pose_of(*(field[:, self.site] for field in result))]
        if cell.algorithm == "crba":
            model = self.model
            rows, columns = np.repeat(np.arange(model.nv), model.M_rownnz), model.M_colind
            dense = np.zeros((cell.batch, model.nv, model.nv))
            dense[:, rows, columns] = dense[:, columns, rows] = result[0]
            return [dense]
        return [np.concatenate(result, axis=1)]
