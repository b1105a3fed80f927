"""The control port between an engine and its instruction queue, and how faults are reported."""

import dataclasses
from typing import Any

from amaranth import Module, Shape, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..isa import Engine, Fault
from ..isa.instructions import ENGINE_INSTRUCTIONS
from ..isa.words import PC_BITS
from ..parts.streams import stream_of

FAULT = data.StructLayout({"cause": Shape.cast(Fault).width, "pc": PC_BITS})
"""A `Fault`, or 0 for none, and the program counter of the instruction that caused it."""


def operand_layout(cls: type, config: Config) -> data.StructLayout:
    """An instruction's operands as they are encoded, so a count or a size n is stored as n - 1.

    The operands of an option that is off have no bits. They are left out, as Verilog has no empty
    wire.
    """
    members: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        metadata = field.metadata
        if "group" in metadata:
            members[field.name] = operand_layout(metadata["group"], config)
        elif "kind" in metadata and metadata["kind"].bits(config):
            shape = Shape(metadata["kind"].bits(config), metadata["kind"].signed)
            members[field.name] = (
                data.ArrayLayout(shape, metadata["loops"]) if metadata["loops"] else shape
            )
    return data.StructLayout(members)


def engine_signature(engine: Engine, config: Config) -> wiring.Signature:
    """An engine's control port, as its queue sees it.

    1. `issue` offers the operands of one instruction, and holds them until the engine has no more
       use for them. Its effects may then still be under way.
    2. `retired` pulses once for each instruction, in order, when a later instruction on any
       engine is sure to see its effects.
    3. `fault` has a cause for a cycle or more. The chip then resets the engine.
    """
    operands = operand_layout(ENGINE_INSTRUCTIONS[engine], config)
    return wiring.Signature(
        {
            "issue": Out(stream_of(operands)),
            "pc": Out(PC_BITS),
            "retired": In(1),
            "fault": In(FAULT),
        }
    )


def report_fault(m: Module, fault: Any, *cases: tuple[Any, Any, Any]) -> None:
    """Drive `fault`, a cycle later, from the first (condition, cause, pc) case that holds."""
    cause = Signal.like(fault.cause, name="fault_cause")
    pc = Signal.like(fault.pc, name="fault_pc", reset_less=True)
    m.d.sync += [cause.eq(0), pc.eq(cases[-1][2])]
    for condition, its_cause, its_pc in reversed(cases):
        with m.If(condition):
            m.d.sync += [cause.eq(its_cause), pc.eq(its_pc)]
    m.d.comb += [fault.cause.eq(cause), fault.pc.eq(pc)]


def forwarded_fault(fault: Any) -> tuple[Value, Value, Value]:
    """A case for `report_fault` that passes on another block's fault."""
    return fault.cause.any(), fault.cause, fault.pc
