"""The blocks that can be exported alone."""

from collections.abc import Callable

from ..axi.register_file import RegisterFile
from ..config import Config
from ..control.fetch import InstructionFetch
from ..control.queue import InstructionQueue
from ..control.scalar import ScalarUnit
from ..control.sequencer import Sequencer
from ..core import Core
from ..interfaces.operands import cell_options
from ..isa import Engine
from ..links.engines import ReceiveEngine, SendEngine
from ..links.port import LinkPort
from ..matrix.accumulators import Accumulators
from ..matrix.array import SystolicArray
from ..matrix.cell import cell_class
from ..matrix.setup import Setup
from ..matrix.unit import MatrixUnit, line_buffers, weight_fifo
from ..memory.buffer import UnifiedBuffer
from ..memory.dma import LoadEngine, StoreEngine
from ..memory.unpacker import Unpacker
from ..memory.weight_fetch import WeightFetch
from ..parts.block import Block
from ..vector.lane import Lane
from ..vector.unit import VectorUnit, lane_options

BLOCKS: dict[str, Callable[[Config], Block]] = {
    "cell": lambda config: cell_class(**cell_options(config))(sum_bits=32),
    "array": lambda config: SystolicArray(size=config.array_size, **cell_options(config)),
    "line_buffers": line_buffers,
    "setup": Setup,
    "weight_fifo": weight_fifo,
    "matrix": MatrixUnit,
    "accumulators": lambda config: Accumulators(
        lanes=config.lanes, rows=config.accumulator_rows, bfloat16=config.bfloat16
    ),
    "buffer": UnifiedBuffer,
    "load": LoadEngine,
    "store": StoreEngine,
    "weight_fetch": WeightFetch,
    "unpacker": Unpacker,
    "lane": lambda config: Lane(**lane_options(config)),
    "vector": VectorUnit,
    "fetch": InstructionFetch,
    "scalar": lambda config: ScalarUnit(config.updated({"scalar_unit": True})),
    "link": LinkPort,
    "send": SendEngine,
    "receive": ReceiveEngine,
    "sequencer": Sequencer,
    "queue": lambda config: InstructionQueue(config, Engine.MATRIX),
    "registers": RegisterFile,
    "core": Core,
}
"""Each becomes the module `systolica_NAME`."""
