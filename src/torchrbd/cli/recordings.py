"""From the files and options of `torchrbd identify` to the motions that it fits and scores."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrbd.api.toolkit import Model, constants_of
from torchrbd.cli import fitting_options as shared
from torchrbd.cli.options import deepest_link
from torchrbd.errors import ArgumentError, LogFileError, quoted
from torchrbd.sysid.fitting.gains import fit_gains
from torchrbd.sysid.fitting.selection import names_among
from torchrbd.sysid.logs import torque_checks
from torchrbd.sysid.logs.columns import log_spellings, parse_layout
from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.logs.reader import Format, logs_of, read_tables, unlogged
from torchrbd.sysid.logs.signals import motion_of
from torchrbd.validation import positive_number

_VAGUEST_GAIN = 0.2  # the largest standard error of a usable gain, as a share of the gain
_GIVE_GAINS = (
    "If they are currents or motor units, pass --gain, or fit the gains with --payload, or the "
    "masses come out wrong."
)
_CHECK_THE_PAYLOAD = (
    "That is on top of the fitted gains: check that only the runs of --payload carry the load, "
    "and its mass and link."
)


class Payload(NamedTuple):
    mass: float
    link: str | None

    @classmethod
    def of(
        cls, model: Model, paths: list[Path] | None, mass: float | None, link: str | None
    ) -> "Payload | None":
        if not paths and mass is None and link is None:
            return None
        if not paths or mass is None:
            raise ArgumentError("Fitting gains needs both --payload LOG and --payload-mass KG.")
        names_among("--payload-link", "link", link or [], model.link_names)
        return cls(positive_number("--payload-mass", mass, finite=True), link)


class Torques(NamedTuple):
    """What the options say of the logged torques. With a `payload`, the other gains are fitted."""

    joints: list[str]
    gains: dict[str, float]
    ignored: list[str]
    lag: float | None
    payload: Payload | None

    @classmethod
    def of(
        cls,
        model: Model,
        gain: list[str] | None,
        order: list[str] | None,
        ignore: list[str] | None,
        lag: float | None,
        payload: Payload | None,
    ) -> "Torques":
        joints, listed, gains = model.joint_names, _order(model, order), dict[str, float]()
        for text in (text for text in gain or [] if "=" not in text):
            values = [
                shared.number("--gain", x, "JOINT=NUMBER or numbers") for x in text.split(",")
            ]
            if len(values) not in (1, len(listed)):
                raise ArgumentError(
                    f"--gain has {len(values)} numbers for {quoted(listed)}. Name the joints, as "
                    f"in --gain {listed[0]}={values[0]:g}, or list them with --order."
                )
            gains |= dict(zip(listed, values * len(listed), strict=False))
        gains |= shared.numbers("--gain", [text for text in gain or [] if "=" in text])
        names_among("--gain", "independent joint", gains, joints)
        if not all(gains.values()):
            raise ArgumentError(
                "A gain cannot be zero. To leave a torque out, pass --ignore-torque."
            )
        ignored = names_among(
            "--ignore-torque", "independent joint", shared.names(ignore, joints) or [], joints
        )
        if len(ignored) == len(joints):
            raise ArgumentError("--ignore-torque leaves no torque to fit.")
        if lag is not None and not math.isfinite(lag):
            raise ArgumentError(f"--lag must be finite, not {lag}.")
        return cls(joints, gains, ignored, lag, payload)


def format_of(torques: Torques) -> Format:
    with_gain = torques.joints if torques.payload else torques.gains
    return Format(with_gain=with_gain, ignored=torques.ignored)


class Recordings:
    """The files of three `groups`: those to fit, those with a payload, and those to validate on.

    `remarks` say what was done to them, and `flaw` why they should not be trusted.
    """

    def __init__(
        self,
        model: Model,
        groups: list[list[Path]],
        form: Format,
        layouts: list[str] | None,
        order: list[str] | None,
        notes: list[str],
    ) -> None:
        self._model, self._form, self._notes = model, form, notes
        self.remarks: list[str] = []
        self.flaw: str | None = None
        paths = [path for group in groups for path in group]
        if layouts and len(layouts) not in (1, len(paths)):
            raise ArgumentError(f"Give --layout once, or once for each of the {len(paths)} files.")
        if layouts and form.columns:
            raise ArgumentError("--column names headings, which --layout does not read.")
        if len({x.resolve() for x in groups[0] + groups[2]}) < len(groups[0] + groups[2]):
            raise ArgumentError("A log is given twice. Validation needs a recording of its own.")
        roles, joints = list(log_spellings(model.joint_names)), _order(model, order)
        parsed = [parse_layout(text, joints, roles) for text in layouts or []] or [{}]
        forms = iter([replace(form, layout=x) for x in parsed] * len(paths))
        shared.step(f"Reading {quoted(map(str, paths))}")
        self._tables = [
            [table for path in group for table in read_tables(path, model, next(forms), notes)]
            for group in groups
        ]
        self._form = replace(form, layout=parsed[0])

    def unlogged(self) -> dict[str, list[float]]:
        """A position for each joint that has none in any file: zero, or the limit nearest to it."""
        model, slots = self._model, constants_of(self._model).coordinates.slots
        missing = unlogged([table for group in self._tables for table in group], model)
        if len(missing) == len(model.joint_names):
            return {}  # the logs then get their usual error
        rest = model.neutral().double().clamp(model.lower_limit, model.upper_limit).tolist()
        if missing:
            self.remarks.append(f"{len(missing)} unlogged joints are held still.")
        return {x: rest[slots[x].q :][: slots[x].joint.nq] for x in missing}

    def motions(
        self, model: Model, torques: Torques, cutoff: float | None, rest_speed: float | None
    ) -> tuple[list[Motion], list[Motion]]:
        """Those to fit and those to validate on, with torques in SI units."""
        runs, loaded, others = (
            [
                self._prepared(model, motion_of(log, cutoff, self._notes), torques.lag, rest_speed)
                for log in logs_of(tables, model, self._form, self._notes)
            ]
            for tables in self._tables
        )
        del self._tables
        gains = dict(torques.gains)
        if torques.payload:
            gains |= self._fitted_gains(model, runs, loaded, torques)
        for motion in runs + others:
            motion.tau = motion.tau * [gains.get(name, 1.0) for name in model.joint_names]
        if doubt := next(filter(None, (torque_checks.wrong_scale(model, x) for x in runs)), None):
            self._notes.append(f"{doubt} {_CHECK_THE_PAYLOAD if torques.payload else _GIVE_GAINS}")
            self.flaw = "the scale of the torques looks wrong"
        for motion in others:
            if not motion.scored().any():
                raise LogFileError(
                    f"{motion.label}: no joint with a torque moves, so it validates nothing. "
                    "For static poses, pass --rest-speed 0."
                )
        return runs, others

    def _prepared(
        self, model: Model, motion: Motion, lag: float | None, rest_speed: float | None
    ) -> Motion:
        if rest_speed is not None:
            motion.rest_speed = np.full(model.nv, rest_speed)
        if lag is None and (lag := torque_checks.torque_lag(model, motion)):
            self._notes.append(
                f"{motion.label}: the torques are about {1e3 * abs(lag):.3g} ms "
                f"{'later' if lag > 0 else 'earlier'} than the positions, and are shifted to "
                "match. --lag SECONDS sets that shift."
            )
        motion = torque_checks.synchronised(motion, lag or 0.0)
        if np.isnan(motion.tau).all():
            raise LogFileError(f"{motion.label}: no torques are left after a shift by {lag} s.")
        return motion

    def _fitted_gains(
        self, model: Model, runs: list[Motion], loaded: list[Motion], torques: Torques
    ) -> dict[str, float]:
        """The gains by joint. One that the payload does not determine is NaN, so it is not used."""
        assert torques.payload
        link = torques.payload.link or deepest_link(model)
        known = dict.fromkeys(torques.ignored, 1.0) | torques.gains
        found = fit_gains(model, runs, loaded, link, torques.payload.mass, known)
        good = {
            name: x for name, x in found.items() if x.standard_error < _VAGUEST_GAIN * abs(x.value)
        }
        if vague := [name for name in found if name not in good]:
            message = f"A payload on {link!r} does not determine the gains of {quoted(vague)}"
            if not good and not torques.gains:
                raise LogFileError(f"{message}. Check its link, or record a heavier one.")
            self._notes.append(f"{message}, so their torques are left out. Give them with --gain.")
        listed = ", ".join(
            f"{name} {x.value:.4g} ± {x.standard_error:.2g}" for name, x in good.items()
        )
        self.remarks += [f"Gains from {torques.payload.mass:g} kg on {link}: {listed}."] * bool(
            good
        )
        return dict.fromkeys(vague, math.nan) | {name: x.value for name, x in good.items()}


def _order(model: Model, order: list[str] | None) -> list[str]:
    listed = shared.names(order, model.joint_names) or model.joint_names
    if len(names_among("--order", "independent joint", listed, model.joint_names)) < len(listed):
        raise ArgumentError("--order names a joint twice.")
    return listed
