"""Checkpoints: an `.npz` file of the chips' state by parameter, and of where training stands."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.files import explain

from ..files.outputs import Outputs, PathSource

_FORMAT = 1
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    OverflowError,
    RuntimeError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)


class Checkpoint(NamedTuple):
    """`order` has the examples that are left of the epoch, and `random` the generator's state.

    Nothing in it depends on the slice, so training can go on with other chips.
    """

    recipe: dict[str, Any]
    state: dict[str, np.ndarray]
    losses: list[float]
    order: np.ndarray
    random: dict[str, Any]

    def save(self, path: PathSource) -> None:
        """The file is replaced whole, or not at all."""
        about = {"format": _FORMAT, "recipe": self.recipe, "random": self.random}
        text = json.dumps(about | {"names": list(self.state)}, default=lambda number: number.item())
        np.savez(
            content := io.BytesIO(),
            *self.state.values(),
            about=text,
            losses=self.losses,
            order=self.order,
        )
        with Outputs() as outputs:
            outputs.file(path).write_bytes(content.getbuffer())

    @classmethod
    def load(
        cls, path: PathSource, recipe: Mapping[str, Any], state: Mapping[str, np.ndarray]
    ) -> "Checkpoint":
        """Refuses one that has another `recipe`, or other tensors than `state`."""
        try:  # it is not announced as an input, since later checkpoints are to replace it
            found = cls._parse(Path(path).read_bytes())
        except OSError as error:
            raise SystolicaError(f"cannot read {path}: {explain(error)}") from error
        except _DAMAGE as error:
            raise SystolicaError(f"{path} is no checkpoint, or is damaged ({error})") from error
        for key, value in recipe.items():
            if found.recipe.get(key) != value:
                what = "optimizer" if key == "name" else key
                raise SystolicaError(
                    f"{path} was made with {what} {found.recipe.get(key)}, not {value}"
                )
        ours, theirs = (
            {name: x.shape for name, x in each.items()} for each in (state, found.state)
        )
        for name, _ in sorted(ours.items() ^ theirs.items()):
            raise SystolicaError(f"{path} is of another network: they differ in {name!r}")
        return found

    @classmethod
    def _parse(cls, content: bytes) -> "Checkpoint":
        arrays = np.lib.npyio.NpzFile(io.BytesIO(content))
        about = json.loads(str(arrays["about"]))
        if about["format"] != _FORMAT:
            raise ValueError(f"its format is {about['format']}, and this version reads {_FORMAT}")
        np.random.default_rng().bit_generator.state = about["random"]  # which checks it
        state = {
            str(name): arrays[f"arr_{k}"].astype(np.float32, casting="safe")
            for k, name in enumerate(about["names"])
        }
        losses, order = arrays["losses"].astype(float, casting="safe"), arrays["order"]
        if not all(np.isfinite(values).all() for values in state.values()):
            raise ValueError("its weights are not all finite")
        if losses.ndim != 1 or order.ndim != 1 or order.dtype.kind not in "iu" or any(order < 0):
            raise ValueError("its losses, or its order of examples, are not a list of such numbers")
        return cls(dict(about["recipe"]), state, losses.tolist(), order, about["random"])
