"""The instruction set. It imports no Amaranth: the compiler and the golden model use it too.

`instructions` and `scalar` declare the instructions, with `fields` and `enums`. `words` and
`encoding` turn them into machine code and back, and `flow` follows a program's branches. For each
instruction, `rules` says when it is illegal, `footprint` what it reads and writes, `geometry` how
much work it is, and `latency` how long the blocks take.
"""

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
