"""`pinocchio.robot_wrapper`."""

from typing import Any, NoReturn

from typing_extensions import Self

from torchrbd.compat.pinocchio import centroidal as centres
from torchrbd.compat.pinocchio import dynamics, geometry, kinematics, parsers
from torchrbd.compat.pinocchio.arrays import Values
from torchrbd.compat.pinocchio.configuration import neutral
from torchrbd.compat.pinocchio.data import createDatas
from torchrbd.compat.pinocchio.editing import buildReducedModel
from torchrbd.compat.pinocchio.kinematics import LOCAL
from torchrbd.compat.pinocchio.model import Model
from torchrbd.compat.uncovered import StandIn, not_covered


def _bound(function: Any) -> Any:
    def method(self: "RobotWrapper", *arguments: Any, **options: Any) -> Any:
        return function(self.model, self.data, *arguments, **options)

    method.__doc__ = f"`{function.__name__}` of this robot."
    return method


def _getter(function: Any, count: int) -> Any:
    def method(self: "RobotWrapper", *given: Any, **options: Any) -> Any:
        state, rest = (
            given[:count],
            dict(zip(_GETTER_OPTIONS, given[count:], strict=False)) | options,
        )
        if rest.get("update_kinematics", True):
            self.forwardKinematics(*state)
        reference = [rest.get("reference_frame", LOCAL)] * (count > 1)
        return function(self.model, self.data, rest["index"], *reference)

    states = ", ".join("qva"[:count])
    method.__doc__ = f"From `{states}`, an `index`, `update_kinematics` and a `reference_frame`."
    return method


_GETTER_OPTIONS = ("index", "update_kinematics", "reference_frame")


class RobotWrapper(StandIn):
    """A `model` with its `data`, its geometry, a configuration `q0` and a velocity `v0`."""

    def __init__(
        self,
        model: Model | None = None,
        collision_model: Any = None,
        visual_model: Any = None,
        verbose: bool = False,
    ) -> None:
        self.model, self.collision_model, self.visual_model = (
            model or Model(),
            collision_model,
            visual_model,
        )
        self.rebuildData()
        self.q0, self.v0, self.viz = neutral(self.model), 0 * neutral(self.model)[: self.nv], None

    @classmethod
    def BuildFromURDF(cls, filename: Any, *arguments: Any, **options: Any) -> Self:
        """With the arguments of `buildModelsFromUrdf`."""
        return cls(*parsers.buildModelsFromUrdf(filename, *arguments, **options))

    @classmethod
    def BuildFromMJCF(cls, filename: Any, *arguments: Any, **options: Any) -> Self:
        """With the arguments of `buildModelsFromMJCF`."""
        return cls(*parsers.buildModelsFromMJCF(filename, *arguments, **options))

    def initFromURDF(self, filename: Any, *arguments: Any, **options: Any) -> None:
        """Become `BuildFromURDF`, in place."""
        RobotWrapper.__init__(self, *parsers.buildModelsFromUrdf(filename, *arguments, **options))

    def rebuildData(self) -> None:
        """Make all data anew, as after adding a frame."""
        models = (self.model, self.collision_model, self.visual_model)
        self.data, self.collision_data, self.visual_data = createDatas(*models)

    @property
    def nq(self) -> int:
        """The model's."""
        return self.model.nq

    @property
    def nv(self) -> int:
        """The model's."""
        return self.model.nv

    def index(self, name: str) -> int:
        """A joint's id. An unknown name is an error."""
        return self.model._joint(self.model.getJointId(name))

    def com(self, q: Values = None, v: Values = None, a: Values = None) -> Any:
        """The centre of mass, and with `v` or `a` a tuple that also has its rates."""
        found = centres.centerOfMass(self.model, self.data, q, v, a)
        rates = [getattr(self.data, x)[0] for x, y in (("vcom", v), ("acom", a)) if y is not None]
        return (found, *rates) if rates else found

    def vcom(self, q: Values, v: Values) -> Values:
        """The velocity of the centre of mass."""
        return self.com(q, v)[1]

    def acom(self, q: Values, v: Values, a: Values) -> Values:
        """Its acceleration."""
        return self.com(q, v, a)[2]

    def centroidal(self, q: Values, v: Values) -> tuple[Any, ...]:
        """`data.hg`, `data.Ag` and `data.Ig`."""
        centres.ccrba(self.model, self.data, q, v)
        return self.data.hg, self.data.Ag, self.data.Ig

    def getJointJacobian(self, index: int, rf_frame: Any = LOCAL) -> Values:
        """As of `computeJointJacobians`."""
        return kinematics.getJointJacobian(self.model, self.data, index, rf_frame)

    def getFrameJacobian(self, frame_id: int, rf_frame: Any = LOCAL) -> Values:
        """As of `computeJointJacobians`."""
        return kinematics.getFrameJacobian(self.model, self.data, frame_id, rf_frame)

    def updateGeometryPlacements(self, q: Values = None, visual: bool = False) -> None:
        """Place the collision objects, or the `visual` ones."""
        own = (
            (self.visual_model, self.visual_data)
            if visual
            else (self.collision_model, self.collision_data)
        )
        geometry.updateGeometryPlacements(self.model, self.data, *own, q)

    def buildReducedRobot(
        self, list_of_joints_to_lock: Any, reference_configuration: Values = None
    ) -> "RobotWrapper":
        """With some joints, given by name or id, fixed; by default at the neutral configuration."""
        locked = [self.index(x) if isinstance(x, str) else x for x in list_of_joints_to_lock]
        q = neutral(self.model) if reference_configuration is None else reference_configuration
        shapes = [x or geometry.GeometryModel() for x in (self.collision_model, self.visual_model)]
        model, shapes = buildReducedModel(self.model, shapes, locked, q)
        return RobotWrapper(model, *shapes)

    def initViewer(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not covered, and neither is any other method for a viewer."""
        raise not_covered("A viewer", "Use torchrbd.viewer.show.")

    setVisualizer = loadViewerModel = display = play = initViewer
    mass, nle = _bound(dynamics.crba), _bound(dynamics.nonLinearEffects)
    gravity = _bound(dynamics.computeGeneralizedGravity)
    forwardKinematics = _bound(kinematics.forwardKinematics)
    framesForwardKinematics = _bound(kinematics.framesForwardKinematics)
    computeJointJacobian = _bound(kinematics.computeJointJacobian)
    computeJointJacobians = _bound(kinematics.computeJointJacobians)
    computeFrameJacobian = _bound(kinematics.computeFrameJacobian)
    Jcom = _bound(centres.jacobianCenterOfMass)
    centroidalMap = _bound(centres.computeCentroidalMap)
    centroidalMomentum = _bound(centres.computeCentroidalMomentum)
    centroidalMomentumVariation = _bound(centres.computeCentroidalMomentumTimeVariation)
    placement = _getter(lambda model, data, index: data.oMi[index], 1)
    velocity = _getter(kinematics.getVelocity, 2)
    acceleration = _getter(kinematics.getAcceleration, 3)
    classicalAcceleration = _getter(kinematics.getClassicalAcceleration, 3)
    framePlacement = _getter(kinematics.updateFramePlacement, 1)
    frameVelocity = _getter(kinematics.getFrameVelocity, 2)
    frameAcceleration = _getter(kinematics.getFrameAcceleration, 3)
    frameClassicalAcceleration = _getter(kinematics.getFrameClassicalAcceleration, 3)
