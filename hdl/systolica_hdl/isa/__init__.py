"""The instruction set. It imports no Amaranth: the compiler and the golden model use it too."""

from .encoding import IllegalWord, Located, decode, encode
from .enums import (
    Arithmetic,
    Channels,
    Element,
    Engine,
    Fault,
    Function,
    Link,
    Reduction,
    Rounding,
    Segment,
    Space,
    Term,
)
from .flow import Endless, UnknownBranch, follow, unrolled
from .instructions import (
    FLOAT_TERMS,
    INT32_MAX,
    INT32_MIN,
    VECTOR_LOOPS,
    Activate,
    EngineInstruction,
    Halt,
    Instruction,
    Interrupt,
    MatrixMultiply,
    Message,
    Nop,
    ReadHostMemory,
    ReadWeights,
    Receive,
    Send,
    Sync,
    Transfer,
    Vectors,
    WriteHostMemory,
    engines,
    float_bits,
)
from .scalar import (
    LOOP_WORDS,
    SCALAR_REGISTERS,
    Branch,
    Condition,
    Label,
    Operation,
    ReadScalar,
    Scalar,
    ScalarInstruction,
)
from .words import MAX_DISTANCE, WORD_BYTES
