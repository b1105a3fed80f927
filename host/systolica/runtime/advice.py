"""The remedy in the error for an input of the wrong type. None of them wraps or truncates."""

import numpy as np

from .program import FLOAT_TYPES, Binding


def conversion_advice(array: np.ndarray, binding: Binding) -> str:
    """How to turn `array`, called x, into the type that `binding` takes, and keep its meaning."""
    wanted, is_float = binding.dtype, array.dtype.name in FLOAT_TYPES
    if not (is_float or array.dtype.kind in "biu"):
        return "give an array of real numbers"
    if wanted in FLOAT_TYPES:
        return "give floats, scaled as in training: for pixels that is often x / 255"
    if wanted == "bool":
        return "say which values are true, as in x != 0"

    limits, low, high = np.iinfo(wanted), array.min().item(), array.max().item()
    if array.dtype.kind in "iu" and array.itemsize == np.dtype(wanted).itemsize <= 2:
        # Quantizers give the signed and the unsigned type the same steps, half the range apart.
        shift = limits.min - np.iinfo(array.dtype.name).min
        verb, sign = ("subtract", "-") if shift < 0 else ("add", "+")
        return (
            f"{verb} {abs(shift)}, which moves pixels or quantized values into its range: "
            f"np.{wanted}(np.int32(x) {sign} {abs(shift)})"
        )

    remedies = []
    whole = not is_float or bool((np.rint(array) == array).all())
    if whole and limits.min <= low and high <= limits.max:
        remedies.append(
            f"if these are the model's own integers, convert them: x.astype(np.{wanted})"
        )
    if whole and wanted == "int8" and 0 <= low <= high <= 255:
        remedies.append("if they are pixels, subtract 128: np.int8(np.int32(x) - 128)")
    if binding.scale:
        steps = f"np.round(x / {binding.scale:.9g}) + ({binding.zero_point})"
        remedies.append(
            f"if they are real values, quantize them: "
            f"np.{wanted}(np.clip({steps}, {limits.min}, {limits.max}))"
        )
    if not remedies:
        remedies.append(f"give whole numbers from {limits.min} to {limits.max}")
    return f"its values run from {low:g} to {high:g}; {'; '.join(remedies)}"
