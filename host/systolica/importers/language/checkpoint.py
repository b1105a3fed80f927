"""A checkpoint's files: JSON, safetensors and a chat template. None of its code is run."""

import json
import math
import os
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from systolica_hdl.errors import SystolicaError, require_extra
from systolica_hdl.files import PathSource, read_text, reading

from ...ir import Shape, dtype_named
from ...runtime.text import Text

T = TypeVar("T")

_WEIGHTS = "model.safetensors"
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
_KINDS = {int: "a positive whole number", float: "a positive number", bool: "true or false"}


class Checkpoint:
    """A folder, or else a name on the hub, whose files are fetched by name when needed."""

    def __init__(self, source: PathSource) -> None:
        modules = ("huggingface_hub", "safetensors", "tokenizers")
        require_extra("language", "reading a language model", *modules)
        self.name = os.fspath(source)
        if Path(source).is_file():
            raise SystolicaError(
                f"{self.name} is a file; give a checkpoint's folder, its name on the hub, "
                "or a .tpu program"
            )
        self.config = self._json("config.json", required=True)

    def _path(self, name: str, *, required: bool = False) -> Path | None:
        if Path(self.name).is_dir():
            path = Path(self.name, name)
            if required and not path.exists():
                raise SystolicaError(f"the folder {self.name} has no {name}")
            return path if path.exists() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name))
        except (errors.EntryNotFoundError, OSError, ValueError) as error:
            if not required and isinstance(error, errors.EntryNotFoundError):
                return None
            cause = str(error).strip().splitlines()[0]
            raise SystolicaError(
                f"{self.name} is no folder, and its {name} cannot be fetched from the hub: {cause}"
            ) from error

    def _text(self, name: str, *, required: bool = False) -> str:
        if not (path := self._path(name, required=required)):
            return ""
        with reading(path):
            return read_text(path)

    def _json(self, name: str, *, required: bool = False) -> dict[str, Any]:
        try:
            found = json.loads(self._text(name, required=required) or "{}")
        except (ValueError, RecursionError) as error:
            raise SystolicaError(f"{self.name}: {name} is not JSON: {error}") from error
        if not isinstance(found, dict):
            raise SystolicaError(f"{self.name}: {name} does not hold a JSON object")
        return found

    def setting(self, key: str, kind: type[T], default: T | None = None, within: Any = None) -> T:
        """A key of config.json, or of an object `within` it. One with no default must be there."""
        value: Any = (self.config if within is None else within).get(key)
        if value is None and default is not None:
            return default
        value = float(value) if kind is float and type(value) is int else value
        number: Any = value
        if type(value) is not kind or (kind in (int, float) and not 0 < number < math.inf):
            wanted = _KINDS.get(kind, f"a {kind.__name__}")
            raise SystolicaError(f"{self.name}: config.json needs {wanted} as {key}, not {value!r}")
        return value

    def refusal(self, feature: str) -> SystolicaError:
        return SystolicaError(f"{self.name} has {feature}, which Systolica does not support")

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The file that holds each tensor."""
        names = [_WEIGHTS]
        if not self._path(_WEIGHTS):
            shards = self._json(f"{_WEIGHTS}.index.json").get("weight_map")
            if not isinstance(shards, dict):
                raise SystolicaError(
                    f"{self.name} has no {_WEIGHTS}; weights in other formats are not read, since "
                    "that can run code, so save them as safetensors"
                )
            names = sorted({Path(str(name)).name for name in shards.values()})
        files: dict[str, Path] = {}
        for path in filter(None, (self._path(name, required=True) for name in names)):
            with self._opened(path) as file:
                files |= dict.fromkeys(file.keys(), path)
        return files

    @staticmethod
    def _opened(path: Path) -> Any:
        from safetensors import SafetensorError, safe_open

        dtype_named("bfloat16")  # so that numpy knows the type by name
        with reading(path):
            try:
                return safe_open(path, "numpy")
            except SafetensorError as error:
                raise SystolicaError(f"it is damaged or cut short ({error})") from error

    def has(self, name: str) -> bool:
        return name in self._files

    def require(self, name: str, shape: Shape) -> None:
        """Refuse a tensor that is missing, or that is not floats of this shape."""
        if not self.has(name):
            raise SystolicaError(f"{self.name} has no tensor {name!r}, which config.json calls for")
        with self._opened(self._files[name]) as file:
            found = file.get_slice(name)
            stored, kind = tuple(found.get_shape()), found.get_dtype()
        if stored != shape or kind not in _FLOAT_TYPES:
            raise SystolicaError(
                f"{self.name}: tensor {name!r} is {kind} of shape {stored}, and config.json calls "
                f"for floats of shape {shape}"
            )

    def tensor(self, name: str, shape: Shape) -> np.ndarray:
        self.require(name, shape)
        with self._opened(self._files[name]) as file:
            values: np.ndarray = file.get_tensor(name)
        if not np.isfinite(values).all():
            raise SystolicaError(f"{self.name}: tensor {name!r} has a value that is not finite")
        return values

    def text(self) -> Text:
        """The tokenizer, the chat template and the end tokens. A checkpoint may have none."""
        settings = self._json("tokenizer_config.json")
        template = self._text("chat_template.jinja") or settings.get("chat_template") or ""
        if isinstance(template, list):
            named = (each for each in template if isinstance(each, dict))
            template = next((t.get("template") for t in named if t.get("name") == "default"), "")
        tokens = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in (self._json("special_tokens_map.json") | settings).items()
            if key.endswith("_token")
        }
        ends = self._json("generation_config.json").get("eos_token_id")
        ends = self.config.get("eos_token_id") if ends is None else ends
        listed = ends if isinstance(ends, list) else [ends]
        start = self.config.get("bos_token_id")
        return Text(
            tokenizer=self._text("tokenizer.json"),
            chat_template=str(template),
            special_tokens=tuple((k, v) for k, v in sorted(tokens.items()) if isinstance(v, str)),
            start_token=start if type(start) is int else -1,
            end_tokens=tuple(token for token in listed if type(token) is int),
        )
