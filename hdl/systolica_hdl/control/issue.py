"""What passes between an engine and its queue."""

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


def operand_layout(cls: type, config: Config) -> data.StructLayout:
    """An instruction's operands as they are encoded: counts and sizes hold one less.

    Those of an option that is off have no bits, and are left out: Verilog has no empty wire.
    """
    members: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        about = field.metadata
        if "group" in about:
            members[field.name] = operand_layout(about["group"], config)
        elif "kind" in about and about["kind"].bits(config):
            shape = Shape(about["kind"].bits(config), about["kind"].signed)
            members[field.name] = (
                data.ArrayLayout(shape, about["loops"]) if about["loops"] else shape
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


def report(m: Module, fault: Any, *cases: tuple[Any, Any, Any]) -> None:
    """Register in `fault` the first of the (condition, cause, pc) cases that holds."""
    cause = Signal.like(fault.cause, name="fault_cause")
    pc = Signal.like(fault.pc, name="fault_pc", reset_less=True)
    m.d.sync += [cause.eq(0), pc.eq(cases[-1][2])]
    for condition, its_cause, its_pc in reversed(cases):
        with m.If(condition):
            m.d.sync += [cause.eq(its_cause), pc.eq(its_pc)]
    m.d.comb += [fault.cause.eq(cause), fault.pc.eq(pc)]


def relayed(fault: Any) -> tuple[Value, Value, Value]:
    """The case for `report` that passes on another block's fault."""
    return fault.cause.any(), fault.cause, fault.pc
