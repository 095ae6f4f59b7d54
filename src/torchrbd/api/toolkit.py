"""All that the tools above `api` may use of a model's insides, the compiler and the call path.

Those tools, such as `collision` and `sim`, import from here, and the import check keeps them out of
the modules behind it. It is no part of the public interface.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from torch import Tensor

from torchrbd.algorithms.loop_rows import redundancy_of
from torchrbd.api.binding import Binding, operation
from torchrbd.api.evaluate import (
    Array,
    as_tensor,
    check_model,
    evaluate,
    evaluate_all,
    scalar_input,
)
from torchrbd.api.frames import Frames, WrenchSlots, frame_option, select_frames, wrench_inputs
from torchrbd.api.operation_program import program_for
from torchrbd.api.robot_checks import check_invertible, check_mass, check_modelled
from torchrbd.compiler.listing import Shape
from torchrbd.compiler.program import Program
from torchrbd.compiler.runnable import assembly_of
from torchrbd.compiler.runtime.cache import cached, source_digest
from torchrbd.compiler.signature import Signature
from torchrbd.compiler.tracing.symbolic import active_recording
from torchrbd.model.constants import ModelConstants
from torchrbd.model.coordinates import Coordinates, Slot
from torchrbd.model.description import Description, Joint, Link, Mimic, Site, Tendon
from torchrbd.model.exposed import Exposed
from torchrbd.model.model import (
    Model,
    Parameters,
    as_parameter,
    constants_for,
    float_dtype,
    model_of,
    with_replaced,
    without_replaced,
)
from torchrbd.model.options import with_joint_order
from torchrbd.model.placements import as_tuples, is_rigid, joint_motion
from torchrbd.model.sampling import sample_configurations
from torchrbd.model.scene import KINDS, NO_LINK, Geom, Pair, Scene, scene_from_text, scene_to_text
from torchrbd.model.tensors import ModelTensors
from torchrbd.model.tree import WORLD, index, moved_by


def constants_of(model: Model) -> ModelConstants:
    """The robot's structure and its file's own numbers."""
    return model._constants


def replaced_of(model: Model) -> dict[str, Tensor]:
    """The parameters that `model.replace` has given other values."""
    return model._replaced
