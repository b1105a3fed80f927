"""The last step: encoded instructions, constants and the places of tensors as one `Program`."""

from systolica_hdl.config import Config
from systolica_hdl.isa import Halt, Segment, encode
from systolica_sim.device import Image

from ...ir import Graph, IOTensor
from ...runtime.program import Binding, Layer, Program
from ..graph import simplify
from ..limits import require_memory
from ..memory.allocation import Placement
from .ir import Listing


def link(
    model: Graph,
    compiled: Graph,
    placement: Placement,
    listing: Listing,
    constants: bytes,
    config: Config,
) -> Program:
    """Build the program. `compiled` is `model` after the graph passes, and includes the taps."""
    image = Image(
        code=encode([*(op for op, _ in listing), Halt()], config),
        constants=constants,
        input_bytes=placement.sizes[Segment.INPUT],
        output_bytes=placement.sizes[Segment.OUTPUT],
        work_bytes=placement.sizes[Segment.WORK],
    )
    require_memory(len(image.code) + sum(map(image.size, Segment)), config)
    storage = simplify.storage(compiled)

    def binding(port: IOTensor) -> Binding:
        quantization, host_converts = port.quantization, port.dtype.kind == "f"
        return Binding(
            name=port.name,
            shape=tuple(map(int, port.tensor.shape)),
            dtype=port.dtype.name,
            chip_dtype=port.tensor.dtype.name,
            offset=placement.places[storage.get(port.tensor, port.tensor)].address,
            scale=quantization.scale if quantization else None,
            zero_point=quantization.zero_point if quantization else 0,
            ties_to_even=bool(quantization) and host_converts and compiled.runtime.ties_to_even,
        )

    layers = _layers(model, compiled)
    numbers = {layer.name: number for number, layer in enumerate(layers)}
    owners = [numbers[layer] for _, layer in listing]
    return Program(
        config=config,
        image=image,
        inputs=tuple(map(binding, compiled.inputs)),
        outputs=tuple(map(binding, compiled.outputs[: len(model.outputs)])),
        taps=tuple(map(binding, compiled.outputs[len(model.outputs) :])),
        states=tuple(
            binding(IOTensor.of(state.before)).reset_to(state.reset) for state in compiled.states
        ),
        layers=layers,
        instruction_layers=(*owners, *owners[-1:]),  # the halt belongs to the last layer
    )


def _layers(model: Graph, compiled: Graph) -> tuple[Layer, ...]:
    """The model's layers, then any that only copy an input or a constant to an output."""
    last = {node.layer: node for node in model.nodes}
    last |= {node.layer: node for node in compiled.nodes if node.layer not in last}
    macs = dict.fromkeys(last, 0)
    for node in compiled.nodes:
        macs[node.layer] += simplify.macs(node)
    return tuple(
        Layer(
            name=name,
            operator=model.layers.get(name, node.op.name),
            shape=tuple(map(int, node.output.shape)),
            macs=int(macs[name]),
        )
        for name, node in last.items()
    )
