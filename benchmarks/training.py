"""Training on a slice, against PyTorch: each gradient, a CNN's accuracy and a transformer's loss.

`python -m benchmarks.training [gradients] [digits] [text]` runs some of the parts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from systolica import Trainer
from tests.support.slices import digits as all_digits

from .support import print_table

TOKENS, WIDTH, HEADS, LAYERS, ALPHABET = 32, 64, 4, 2, 128
TEXT = np.frombuffer((Path(__file__).parents[1] / "LICENSE").read_bytes(), np.uint8) % ALPHABET
FOLDER = tempfile.TemporaryDirectory()


def cnn():
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(4, 16)]
    layers += [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 10))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        inner = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), *inner)

    def forward(self, x):
        _, tokens, width = map(int, x.shape)
        heads = self.qkv(self.norm(x)).view(-1, tokens, 3, self.heads, width // self.heads)
        mixed = nn.functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4), is_causal=True
        )
        x = x + self.out(mixed.transpose(1, 2).reshape(-1, tokens, width))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = (
            nn.Embedding(ALPHABET, WIDTH),
            nn.Parameter(torch.randn(TOKENS, WIDTH)),
        )
        blocks = (Block(WIDTH, HEADS) for _ in range(LAYERS))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, ALPHABET))

    def forward(self, x):
        return self.layers(self.tokens(x) + self.places)


def exported(make, x):
    """A new model and its file. Without folding, the file's weights keep their names."""
    torch.manual_seed(0)
    model, path = make().eval(), Path(FOLDER.name, f"{make.__name__}.onnx")
    how = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "do_constant_folding": False}
    torch.onnx.export(model, (torch.as_tensor(x[:2]),), path, dynamo=False, **how)
    return model, path


def torch_loss(model, x, labels):
    model.zero_grad()
    scores = model(torch.as_tensor(x)).flatten(0, -2)
    loss = nn.functional.cross_entropy(scores, torch.as_tensor(labels).long().flatten())
    loss.backward()
    return loss.item()


def images():
    """Training examples and their labels, and then 360 that are held out at random."""
    x, labels = map(np.concatenate, zip(*all_digits(), strict=True))
    x, order = (
        x.reshape(-1, 1, 8, 8).astype(np.float32),
        np.random.default_rng(0).permutation(len(x)),
    )
    return [(x[part], labels[part]) for part in (order[360:], order[:360])]


def passages(random, count):
    text = TEXT[random.integers(0, len(TEXT) - TOKENS, count)[:, None] + np.arange(TOKENS + 1)]
    return text[:, :-1].astype(np.int64), text[:, 1:]


def gradients():
    rows, pixels = [], [each[:8] for each in images()[0]]
    for make, (x, labels) in (cnn, pixels), (Transformer, passages(np.random.default_rng(0), 4)):
        model, path = exported(make, x)
        torch_loss(model, x, labels)
        expected, outcomes = {k: p.grad.numpy() for k, p in model.named_parameters()}, []
        for backend in "golden", "verilator":
            with Trainer(path, batch=len(x), optimizer="adamw", backend=backend) as trainer:
                step = trainer.step(x, labels, 0.001)
                outcomes.append([each.tobytes() for each in trainer.parameters.values()])
        assert outcomes[0] == outcomes[1] and step.gradients.keys() == expected.keys()
        norms = {name: np.linalg.norm(each) for name, each in expected.items()}
        slack = 1e-4 * np.linalg.norm(list(norms.values()))
        errors = [
            (np.linalg.norm(step.gradients[k] - expected[k]) - slack) / norms[k] for k in norms
        ]
        rows.append((make.__name__, len(x), f"{max(errors):.2%}", step.cycles))
        assert max(errors) <= 0.02, rows
    print_table(("Model", "Batch", "Largest error of a gradient", "Cycles a step"), rows)


def digits():
    (x, labels), (held_out, answers) = images()
    model, path = exported(cnn, x)
    with Trainer(path, batch=64, optimizer="adamw", backend="golden") as trainer:
        for rate in (0.01, 0.01, 0.01, 0.005, 0.002):
            list(trainer.epoch(x, labels, rate))
        model.load_state_dict({name: torch.tensor(x) for name, x in trainer.parameters.items()})
    accuracy = np.mean(model(torch.as_tensor(held_out)).argmax(1).numpy() == answers)
    print_table(("The CNN, after five epochs", ""), [("Held-out digits read", f"{accuracy:.1%}")])
    assert accuracy >= 0.97


def text():
    random, losses = np.random.default_rng(1), []
    model, path = exported(Transformer, passages(random, 2)[0])
    optimizer = torch.optim.AdamW(model.parameters(), 0.003)
    with Trainer(path, batch=4, optimizer="adamw", backend="golden") as trainer:
        for _ in range(200):
            batch = passages(random, 4)
            losses.append((trainer.step(*batch, 0.003).loss, torch_loss(model, *batch)))
            optimizer.step()
    ours, theirs = np.transpose(losses)
    error = np.abs(ours / theirs - 1).max()
    figures = {
        "Its loss": f"from {ours[0]:.2f} to {ours[-1]:.2f}",
        "The most that it differs from PyTorch's": f"{error:.1%}",
    }
    print_table(("The transformer, over 200 steps", ""), figures.items())
    assert error <= 0.05


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (gradients, digits, text)}
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
