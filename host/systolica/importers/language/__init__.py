"""Language models, from a checkpoint in Hugging Face's format: a folder, or a name on the hub."""

from systolica_hdl.errors import SystolicaError

from .checkpoint import Checkpoint
from .gpt2 import read_gpt2
from .llama import read_llama
from .transformer import Transformer

_FAMILIES = {"llama": read_llama, "gpt2": read_gpt2}


def read_transformer(checkpoint: Checkpoint) -> Transformer:
    """The network of a checkpoint. Its matrices are read when they are first needed."""
    family = checkpoint.setting("model_type", str, "")
    named = checkpoint.setting("architectures", list, [])
    is_decoder = any(str(name).endswith(("ForCausalLM", "LMHeadModel")) for name in named)
    if family not in _FAMILIES or (named and not is_decoder):
        found = f"{named[0]} (model_type {family!r})" if named else f"model_type {family!r}"
        raise SystolicaError(
            f"{checkpoint.name} has the architecture {found}; Systolica generates with the Llama "
            "family (LlamaForCausalLM) and with GPT-2's (GPT2LMHeadModel)"
        )
    if checkpoint.setting("quantization_config", dict, {}):
        raise SystolicaError(f"{checkpoint.name} is already quantized; give its float checkpoint")
    return _FAMILIES[family](checkpoint).balanced()
