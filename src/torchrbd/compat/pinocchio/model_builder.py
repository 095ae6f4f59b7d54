"""How a model grows: joint by joint, body by body and frame by frame."""

from typing import Any

import numpy as np

from torchrbd.api.toolkit import Model as Robot
from torchrbd.compat.pinocchio.arrays import Values, joined, shaped
from torchrbd.compat.pinocchio.descriptions import append_robot
from torchrbd.compat.pinocchio.enums import FrameType
from torchrbd.compat.pinocchio.inertia import Inertia
from torchrbd.compat.pinocchio.joints import JointModel, JointModelMimic, JointModelRX
from torchrbd.compat.pinocchio.layout import GRAVITY
from torchrbd.compat.pinocchio.model_fields import PER_POSITION, PER_VELOCITY, ModelFields
from torchrbd.compat.pinocchio.parts import Frame, Frames, Listed, StdVec
from torchrbd.compat.pinocchio.placement import SE3
from torchrbd.compat.pinocchio.value import Table
from torchrbd.compat.pinocchio.vectors import Motion
from torchrbd.errors import ArgumentTypeError


class ModelBuilder(ModelFields):
    def __init__(self, robot: Robot | None, root_name: str) -> None:
        """Only the universe, or else the joints and frames of a torchrbd `robot`."""
        self._placements, self._frame_placements = Table(4, 4), Table(4, 4)
        self._inertias = Table(13)
        self._placements.append(np.eye(4))
        self._inertias.append(np.zeros(13))
        vars(self).update({name: np.zeros(0) for name in PER_POSITION | PER_VELOCITY})
        vars(self).update({name: Listed([0]) for name in ("idx_qs", "idx_vs", "nqs", "nvs")})
        vars(self).update(nq=0, nv=0, nbodies=1, joints=Listed([JointModelRX()]), frames=Frames())
        vars(self).update(
            supports=Listed([Listed([0])]), subtrees=Listed([Listed()]), children=Listed([Listed()])
        )
        self.name, self.names, self.parents = "", StdVec(["universe"]), StdVec([0])
        self.gravity, self.referenceConfigurations = Motion(GRAVITY), {}
        self.addFrame(Frame("universe", 0, 0, SE3(), FrameType.FIXED_JOINT))
        if robot is not None:
            append_robot(self, robot, None, root_name)

    def addJoint(
        self,
        parent_id: int,
        joint_model: JointModel,
        joint_placement: SE3,
        joint_name: str,
        max_effort: Values = None,
        max_velocity: Values = None,
        min_config: Values = None,
        max_config: Values = None,
        friction: Values = None,
        damping: Values = None,
    ) -> int:
        """Add a joint with no inertia and no frame. Gives its id."""
        if not isinstance(joint_model, JointModel) or not isinstance(joint_placement, SE3):
            raise ArgumentTypeError("Expected addJoint(parent id, JointModel, SE3, name).")
        parent, joint, index = self._joint(parent_id), joint_model.copy(), self.njoints
        leader = (
            self.joints[self._joint(joint._leader)] if isinstance(joint, JointModelMimic) else None
        )
        joint.setIndexes(index, *((leader.idx_q, leader.idx_v) if leader else (self.nq, self.nv)))
        given = {"effortLimit": max_effort, "velocityLimit": max_velocity, "friction": friction}
        given |= {
            "lowerPositionLimit": min_config,
            "upperPositionLimit": max_config,
            "damping": damping,
        }
        vectors = {}
        for name, default in (PER_POSITION | PER_VELOCITY).items():
            width = joint.nq if name in PER_POSITION else joint.nv
            own = (
                np.full(width, default)
                if given.get(name) is None
                else shaped(name, given[name], width)
            )
            vectors[name] = joined([getattr(self, name), own], -1)

        fields = vars(self)
        fields.update(
            vectors, nq=self.nq + joint.nq, nv=self.nv + joint.nv, _layout=None, _known=None
        )
        self._placements.append(joint_placement._array)
        self._inertias.append(np.zeros(13))
        rows = {"names": joint_name, "parents": parent, "joints": joint, "children": Listed[int]()}
        rows |= {f"{x}s": getattr(joint, x) for x in ("idx_q", "idx_v", "nq", "nv")}
        rows |= {
            "supports": Listed([*fields["supports"][parent], index]),
            "subtrees": Listed[int](),
        }
        for name, entry in rows.items():  # a `Listed` refuses its own `append`
            list.append(fields[name], entry)
        list.append(fields["children"][parent], index)
        for above in fields["supports"][index]:
            list.append(fields["subtrees"][above], index)
        return index

    def appendBodyToJoint(
        self, joint_id: int, body_inertia: Inertia, body_placement: SE3 | None = None
    ) -> None:
        """Add a body's inertia, at a placement in the joint, to that joint's."""
        self.inertias[self._joint(joint_id)] += SE3(body_placement or 1).act(body_inertia)
        vars(self)["nbodies"] += 1

    def addFrame(self, frame: Frame, append_inertia: bool = True) -> int:
        """Add a copy of a frame, unless its name and type are taken. Gives its id."""
        if self.existFrame(frame.name, frame.type):
            return self.getFrameId(frame.name, frame.type)
        joint, own = self._joint(frame.parentJoint), frame.copy()
        if append_inertia and not frame.inertia.isZero(0):
            self.inertias[joint] += frame.placement.act(frame.inertia)
        self._frame_placements.append(frame.placement._array)
        vars(own)["placement"] = SE3._at(self._frame_placements, self.nframes)
        list.append(self.frames, own)
        return self.nframes - 1

    def addJointFrame(self, joint_id: int, frame_id: int = 0) -> int:
        """Add a joint's own frame, after the frame `frame_id`, or with -1 after its parent's."""
        joint = self._joint(joint_id)
        above = self._frame_of(self.parents[joint]) if frame_id < 0 else frame_id
        return self.addFrame(Frame(self.names[joint], joint, above, SE3(), FrameType.JOINT))

    def addBodyFrame(
        self, body_name: str, parentJoint: int, body_placement: SE3, previous_frame: int
    ) -> int:
        """Add a link's frame, after the frame `previous_frame`, or with -1 after its joint's."""
        above = self._frame_of(self._joint(parentJoint)) if previous_frame < 0 else previous_frame
        return self.addFrame(Frame(body_name, parentJoint, above, body_placement, FrameType.BODY))

    def _frame_of(self, joint: int) -> int:
        return self.getFrameId(self.names[joint], FrameType.JOINT | FrameType.FIXED_JOINT)

    def _migrate(self, robot: Robot, layout: Any) -> None:
        """Become the model that 0.1.0 kept as a `robot` and its `layout`."""
        ModelBuilder.__init__(self, robot, (*layout.names, "")[1])
        for frame in layout.frames[self.nframes :]:
            self.addFrame(frame)
