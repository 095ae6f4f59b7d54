"""The names of a compiled model's elements, and the meaning of its flags."""

from typing import Any

_ADDRESSES = {"joint": "jnt", "equality": "eq"}


def model_name(model: Any) -> str:
    return _name_at(model.names, 0) or "robot"


def names_of(model: Any, kind: str) -> list[str]:
    """The name of each body, joint, site, tendon or equality. Unnamed ones are like `body#3`."""
    text, addresses = model.names, getattr(model, f"name_{_ADDRESSES.get(kind, kind)}adr")
    names = [_name_at(text, address) for address in addresses]
    taken = set(names)
    for number, name in enumerate(names):
        if not name:
            names[number] = f"{kind}#{number}"
            while names[number] in taken:
                names[number] += "_"
    return names


def is_disabled(model: Any, *features: str) -> bool:
    """Whether <flag> turns off any of `features`. Not every MuJoCo knows each of them."""
    import mujoco

    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}", 0)) for name in features)
    return any(model.opt.disableflags & bit for bit in bits)


def _name_at(text: bytes, address: int) -> str:
    # An included file in another encoding reaches here as it was written.
    name = text[address : text.index(b"\0", address)]
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")
