"""The page that a browser shows, and the server behind it.

Names from a file go only into labels and text fields, which viser shows as they are, and never
into its Markdown or HTML.
"""

import errno
import math
import socket
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from torchrbd.errors import ArgumentError, Error, require
from torchrbd.viewer import robot
from torchrbd.viewer.instances import Floats, poses_at
from torchrbd.viewer.layers import Axes, Layer
from torchrbd.viewer.motion import Motion
from torchrbd.viewer.sliders import add_sliders

_FRAME_RATE = 30
_PORTS_TRIED = 100
_TOWARDS_CAMERA = np.array([0.72, -0.56, 0.41])
_FIELD_OF_VIEW = math.radians(35)
_SURROUNDINGS = 1.0  # m around the robots in the first view, since a terrain would dwarf them


class Viewer:
    """A running viewer, as `show` returns it. It stops at the end of a `with` block.

    Attributes:
        url: The address to open in a browser.
        server: The `viser.ViserServer`, for whatever else you want to draw.
        switches: viser's checkboxes by their labels, such as `"Frames"`. Each has a `value`.
        sliders: viser's sliders by their labels: the joints', or `"Step"` for a trajectory.
    """

    def __init__(
        self,
        motion: Motion,
        layers: Mapping[str, Layer],
        shown: Collection[str],
        spacing: float | None,
        host: str,
        port: int,
    ) -> None:
        self._motion, self._layers, self._moment = motion, dict(layers), 0
        self._drawing, self._closed = threading.RLock(), threading.Event()
        bounds = self._bounds(shown)
        corners = _joined(bounds.values())
        self._offsets = _side_by_side(motion.batch, np.ptp(corners, axis=0), spacing)

        self.server: Any = _serve(host, port, motion.model.name if motion.model else "World")
        address = f"[{host}]" if ":" in host else "localhost" if host == "0.0.0.0" else host
        self.url: str = f"http://{address}:{self.server.get_port()}"
        self.switches: dict[str, Any] = {}
        self.sliders: dict[str, Any] = {}
        if robots := [x for label, x in bounds.items() if label != "World"]:
            near = _joined(robots)
            corners = corners.clip(near.min(0) - _SURROUNDINGS, near.max(0) + _SURROUNDINGS)
        shifts = self._offsets[..., :3, 3].reshape(-1, 3)
        self._set_the_scene(corners.min(0) + shifts.min(0), corners.max(0) + shifts.max(0))
        self._add_switches(shown)
        self._add_sliders()
        self._draw()

    @property
    def q(self) -> Floats:
        """A copy of the configurations `(..., nq)` that are shown now."""
        return self._motion.q[..., self._moment, :].copy()

    def wait(self) -> None:
        """Keep a script running until Ctrl-C, and then close the viewer."""
        try:
            # Windows does not interrupt a wait that has no timeout.
            while not self._closed.wait(0.2):
                pass
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        """Stop the server, and free its port."""
        with self._drawing:
            running = not self._closed.is_set()
            self._closed.set()
        if running:
            self.server.stop()

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"

    def _bounds(self, shown: Collection[str]) -> dict[str, list[Floats]]:
        """Points around each layer that is shown at first, over the whole motion."""
        moments = np.unique(np.linspace(0, self._motion.moments - 1, 8).astype(int))
        bounds: dict[str, list[Floats]] = {label: [] for label in shown}
        for frames in map(self._motion.frames, moments):
            for label in shown:
                bounds[label] += self._layers[label].bounds(frames)
        return bounds

    def _set_the_scene(self, lower: Floats, upper: Floats) -> None:
        centre, radius = (lower + upper) / 2, float(np.linalg.norm(upper - lower)) / 2 or 1.0
        camera = self.server.initial_camera
        camera.fov, camera.look_at, camera.far = _FIELD_OF_VIEW, centre, 1000 * radius
        camera.position = centre + _TOWARDS_CAMERA * 1.1 * radius / math.sin(_FIELD_OF_VIEW / 2)
        cell = 10.0 ** math.floor(math.log10(radius / 2))
        self.server.scene.add_grid(
            "/floor",
            infinite_grid=True,
            cell_size=cell,
            section_size=10 * cell,
            fade_distance=12 * radius,
        )
        self.server.gui.configure_theme(show_share_button=False, show_logo=False)
        self.server.gui.main_panel.dock_right()

    def _add_switches(self, shown: Collection[str]) -> None:
        gui, model = self.server.gui, self._motion.model
        if model is not None:
            chosen, names = robot.drawn_frames(model), model.frame_names
            self._layers["Frames"] = Axes(
                "/frames", chosen, robot.reach(model) / 8, lambda k: self._say(names[k])
            )
        with gui.add_folder("Show"):
            for label in self._layers:
                self.switches[label] = gui.add_checkbox(label, label in shown)
                self.switches[label].on_update(partial(self._switch, label))
            self._message = gui.add_text("Note", "", multiline=True, disabled=True, visible=False)

    def _add_sliders(self) -> None:
        gui, motion = self.server.gui, self._motion
        if motion.dt is not None:
            with gui.add_folder("Time"):
                self.sliders["Step"] = gui.add_slider("Step", 0, motion.moments - 1, 1, 0)
                seconds = gui.add_number("Seconds", 0.0, step=0.001, disabled=True)
                self.switches["Play"] = gui.add_checkbox("Play", motion.moments > 1)
            self.switches["Play"].on_update(self._finish_step)
            self.sliders["Step"].on_update(partial(self._seek, seconds, motion.dt))
            threading.Thread(target=self._play, args=[motion.dt], daemon=True).start()
        elif motion.model is not None and motion.q.size == motion.model.nq > 0:
            with gui.add_folder("Joints"):
                q = motion.q[(0,) * (motion.q.ndim - 1)]
                self.sliders = add_sliders(gui, motion.model, q, self._draw)

    def _switch(self, label: str, _: object) -> None:
        layer, switch = self._layers[label], self.switches[label]
        if switch.value and not layer.nodes and not isinstance(layer, Axes):
            # Fitting takes seconds, during which the robot must go on moving.
            self._say(f"{label}: working on it.")
            switch.disabled = True
            try:
                drawn = layer.bounds(self._motion.frames(0))
                self._say("" if any(map(len, drawn)) else f"{label}: there is nothing to show.")
            except Error as error:
                self._say(str(error))
                switch.value = False
            finally:
                switch.disabled = False
        self._draw()

    def _say(self, text: str) -> None:
        self._message.value, self._message.visible = text, bool(text)

    def _seek(self, seconds: Any, dt: float, _: object) -> None:
        with self._drawing:
            self._moment = int(self.sliders["Step"].value)
            seconds.value = self._moment * dt
            self._draw()

    def _finish_step(self, _: object) -> None:
        """Switching Play off waits for a step under way, which could undo the next seek."""
        with self._drawing:
            pass

    def _play(self, dt: float) -> None:
        """In real time and in a loop. Steps are skipped where there are too many to draw."""
        step, before, owed = self.sliders["Step"], time.monotonic(), 0.0
        while not self._closed.wait(1 / _FRAME_RATE):
            with self._drawing:
                now = time.monotonic()
                steps, owed = divmod(owed + (now - before) / dt * self.switches["Play"].value, 1)
                before = now
                if steps and not self._closed.is_set():
                    step.value = (step.value + int(steps)) % self._motion.moments

    def _draw(self) -> None:
        with self._drawing:
            if self._closed.is_set():
                return
            frames = self._offsets[..., None, :, :] @ self._motion.frames(self._moment)
            with self.server.atomic():
                for label, layer in self._layers.items():
                    if not self.switches[label].value:
                        layer.hide()
                    elif layer.is_made:
                        layer.draw(self.server.scene, frames)


def _joined(layers: Iterable[list[Floats]]) -> Floats:
    points = [corners for layer in layers for corners in layer]
    return np.concatenate(points) if any(map(len, points)) else np.eye(3)


def _side_by_side(batch: tuple[int, ...], extents: Floats, spacing: float | None) -> Floats:
    """`(*batch, 4, 4)`: the origins of the environments, in rows along y."""
    count = math.prod(batch)
    row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    step = 1.1 * extents[:2].max() if spacing is None else spacing
    return poses_at(step * np.stack([-row, column, 0 * row], -1).reshape(*batch, 3))


def _serve(host: str, port: int, title: str) -> Any:
    viser = require("viser", "viewer", "The viewer")
    if not isinstance(port, int) or not 0 <= port < 2**16:
        raise ArgumentError(f"port must be a number from 0 to 65535, not {port!r}.")
    if not isinstance(host, str) or not host.strip():
        raise ArgumentError(f'host must be an address, such as "127.0.0.1", not {host!r}.')
    server = viser.ViserServer(host, _free_port(host, port), label=title, verbose=False)
    # Any client could otherwise have viser open a tunnel from the internet.
    server.request_share_url = lambda *_, **__: None
    return server


def _free_port(host: str, first: int) -> int:
    """viser would wait for ever where it cannot listen."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = range(first, min(first + _PORTS_TRIED, 2**16))
    for port in ports:
        try:
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, TypeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise ArgumentError(f"Cannot listen at {host!r}, port {port}: {error}.") from None
    raise ArgumentError(f"The ports from {first} to {ports[-1]} are busy. Choose another port.")
