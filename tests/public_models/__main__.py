"""`make models`: download the public models, and make their inputs and expected outputs."""

import argparse
import sys

import numpy as np

from systolica.files.outputs import Outputs
from systolica.runtime.interrupts import exiting_on_signals
from systolica_hdl.errors import SystolicaError
from tests.public_models.download import GITHUB, Unavailable, download, read_sources
from tests.public_models.examples import INPUTS, expected_outputs, has_runtime
from tests.support.needs import DOWNLOADED_MODELS


def provide(sources, folder, server):
    """Make what `folder` lacks. One model that cannot be had does not hold up the others."""
    failures = []
    for source in sources:
        try:
            if download(source, folder, server):
                print(f"Downloaded {source.name}.", flush=True)
        except Unavailable as error:
            failures.append((source.name, str(error)))
    for name in {source.name for source in sources} & INPUTS.keys() - dict(failures).keys():
        try:
            _make_examples(folder / name)
        except OSError as error:  # such as a photo that is missing
            failures.append((name, f"cannot make the examples for {name}: {error}"))
    if failures:
        remedy = f"Run this again, or put right copies in {folder} yourself."
        raise SystolicaError("\n".join([*dict(failures).values(), remedy]))


def _make_examples(model):
    """Inputs that are there are kept, since they may be the user's own."""
    inputs, expected = (model.with_suffix(f".{part}.npy") for part in ("input", "expected"))
    if not _is_whole(inputs):
        examples = INPUTS[model.name](model.parent)
        expected.unlink(missing_ok=True)
        _save(inputs, examples)
    if _is_whole(expected):
        return
    if has_runtime(model):
        _save(expected, expected_outputs(model, np.load(inputs)))
    else:
        print(f"No expected outputs for {model.name}: TFLite Micro is not installed.")


def _is_whole(path):
    try:
        np.load(path)
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True


def _save(path, array):
    with Outputs() as staging:
        np.save(staging.file(path), array)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", default=GITHUB, metavar="URL", help="the server to ask")
    server = parser.parse_args().mirror
    try:
        with exiting_on_signals():
            provide(read_sources(), DOWNLOADED_MODELS, server)
    except (SystolicaError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"The public models are in {DOWNLOADED_MODELS}.")


if __name__ == "__main__":
    main()
