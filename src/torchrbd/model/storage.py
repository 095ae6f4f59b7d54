"""A description as versioned JSON: what a pickled model holds."""

import dataclasses
import json
from typing import Any

from torchrbd.errors import RobotFileError
from torchrbd.model.description import Description, Joint, Link, Mimic, Site

FORMAT_VERSION = 1


def to_json(description: Description) -> str:
    return json.dumps({"version": FORMAT_VERSION, "robot": description}, default=_fields)


def from_json(text: str) -> Description:
    stored = json.loads(text, object_hook=lambda entry: {k: _tuples(v) for k, v in entry.items()})
    if stored["version"] > FORMAT_VERSION:
        raise RobotFileError(
            f"This model was stored in format {stored['version']}, and this torchrbd reads "
            f"formats up to {FORMAT_VERSION}. Upgrade torchrbd."
        )
    robot = stored["robot"]
    links = tuple(
        Link(**link | {"joints": tuple(map(_joint, link["joints"]))}) for link in robot["links"]
    )
    sites = tuple(Site(**site) for site in robot["sites"])
    return Description(**robot | {"links": links, "sites": sites})


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _joint(fields: dict[str, Any]) -> Joint:
    mimic = fields.pop("mimic")
    return Joint(**fields, mimic=mimic and Mimic(**mimic))
