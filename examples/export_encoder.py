"""Export the encoder of an image or a speech model from the Hugging Face hub to ONNX.

python examples/export_encoder.py facebook/dinov2-small dinov2.onnx
"""

import sys

import torch
from transformers import AutoModel


class HiddenStates(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, x):
        return self.encoder(x).last_hidden_state


name, path = sys.argv[1:]
model = AutoModel.from_pretrained(name, dtype=torch.float32)
if model.main_input_name == "input_features":  # a spectrogram, with two frames for each position
    shape = (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    model = model.get_encoder()
else:
    shape = (1, model.config.num_channels, 224, 224)
torch.onnx.export(
    HiddenStates(model).eval(), (torch.zeros(shape),), path, input_names=["x"], external_data=False
)
