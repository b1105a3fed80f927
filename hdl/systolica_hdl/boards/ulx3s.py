"""The ULX3S with an ECP5-85F: its clock, its reset and its pins."""

from typing import Any, NamedTuple

from amaranth import Cat, ClockDomain, ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..errors import SystolicaError
from ..parts.block import Block
from .board import LIGHTS, Board

OSCILLATOR_MHZ = 25
_MIN_CLOCK_MHZ = 10

# The ECP5's limits. The phase detector runs at the oscillator's frequency over CLKI_DIV.
_MIN_PHASE_DETECTOR_MHZ = 10
_MAX_OUTPUT_MHZ = 400
_MIN_VCO_MHZ, _BEST_VCO_MHZ, _MAX_VCO_MHZ = 400, 600, 800
_MAX_FEEDBACK_DIVIDER = 80
_OUTPUT_DIVIDERS = range(1, 129)

_RESET_CYCLES = 1024
_HEARTBEAT_BITS = 26

_LED_SITES = ("B2", "C2", "C1", "D2", "D1", "E2", "E1", "H3")
PINS = {
    "clk_25mhz": ("G2", "PULLMODE=NONE"),
    "button": ("R1", "PULLMODE=DOWN"),
    "ftdi_txd": ("M1", "PULLMODE=UP"),
    "ftdi_rxd": ("L4", "PULLMODE=UP DRIVE=4"),
    "wifi_gpio0": ("L2", "PULLMODE=UP DRIVE=4"),
    **{f"led[{k}]": (site, "PULLMODE=NONE DRIVE=4") for k, site in enumerate(_LED_SITES)},
}
"""Each port's ball and buffer. The UART's pins are named from the USB bridge's side."""

CONSTRAINTS = "".join(
    [
        "SYSCONFIG CONFIG_IOVOLTAGE=3.3 COMPRESS_CONFIG=ON;\n",
        *(
            f'LOCATE COMP "{port}" SITE "{site}";\nIOBUF PORT "{port}" IO_TYPE=LVCMOS33 {buffer};\n'
            for port, (site, buffer) in PINS.items()
        ),
        f'FREQUENCY PORT "clk_25mhz" {OSCILLATOR_MHZ} MHZ;\n',
    ]
)
"""The LPF file. nextpnr derives the PLL's frequency from the oscillator's."""


class PllSettings(NamedTuple):
    """An EHXPLLL's dividers. CLKOP only closes the loop, so CLKOS is free to be the clock."""

    clki_div: int
    clkfb_div: int
    clkop_div: int
    clkos_div: int

    @property
    def vco_mhz(self) -> float:
        return OSCILLATOR_MHZ * self.clkfb_div * self.clkop_div / self.clki_div

    @property
    def mhz(self) -> float:
        multiplier = self.clkfb_div * self.clkop_div
        return OSCILLATOR_MHZ * multiplier / (self.clki_div * self.clkos_div)


def pll_settings(mhz: float) -> PllSettings:
    """The settings for the highest frequency that is at most `mhz`."""
    if mhz < _MIN_CLOCK_MHZ:
        raise SystolicaError(f"the ULX3S's PLL needs clock_mhz of {_MIN_CLOCK_MHZ} or more")
    limit, candidates = min(mhz, _MAX_OUTPUT_MHZ), []
    for clki_div in range(1, OSCILLATOR_MHZ // _MIN_PHASE_DETECTOR_MHZ + 1):
        for clkfb_div in range(1, _MAX_FEEDBACK_DIVIDER + 1):
            clkop_mhz = OSCILLATOR_MHZ * clkfb_div / clki_div
            if clkop_mhz > _MAX_OUTPUT_MHZ:
                break
            for clkop_div in _OUTPUT_DIVIDERS:
                if _MIN_VCO_MHZ <= (vco_mhz := clkop_mhz * clkop_div) <= _MAX_VCO_MHZ:
                    clkos_div = next(n for n in _OUTPUT_DIVIDERS if vco_mhz / n <= limit)
                    candidates.append(PllSettings(clki_div, clkfb_div, clkop_div, clkos_div))
    # Among equals, the loop that compares most often has the least jitter.
    return max(candidates, key=lambda s: (s.mhz, -s.clki_div, -abs(s.vco_mhz - _BEST_VCO_MHZ)))


class Ulx3s(Block):
    """The top of a bitstream. Its ports are the `PINS`, and it makes its own clock and reset.

    The reset lasts until the PLL has been locked, and the button up, for 1,024 cycles. The LEDs are
    the board's `LIGHTS` from 0 up, and a heartbeat on 7.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "clk_25mhz": In(1),
                "button": In(1),
                "ftdi_txd": In(1),
                "ftdi_rxd": Out(1),
                "wifi_gpio0": Out(1),
                "led": Out(len(_LED_SITES)),
            }
        )
        self.pll = pll_settings(config.clock_mhz)
        self.board = Board(config.updated({"clock_mhz": self.pll.mhz}))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = ClockDomain()
        m.submodules.board = board = self.board
        locked, may_run = Signal(), Signal()
        m.submodules.pll = self._pll(locked)
        m.submodules.synchronizer = FFSynchronizer(locked & ~self.button, may_run)

        # Loading a bitstream clears these, so the design begins in reset.
        calm_cycles = Signal(range(_RESET_CYCLES + 1), reset_less=True)
        reset = Signal(init=1, reset_less=True)
        with m.If(~may_run):
            m.d.sync += calm_cycles.eq(0)
        with m.Elif(~calm_cycles[-1]):
            m.d.sync += calm_cycles.eq(calm_cycles + 1)
        heartbeat = Signal(_HEARTBEAT_BITS)
        m.d.sync += [reset.eq(~calm_cycles[-1]), heartbeat.eq(heartbeat + 1)]
        m.d.comb += [
            ResetSignal().eq(reset),
            board.rx.eq(self.ftdi_txd),
            self.ftdi_rxd.eq(board.tx),
            self.led[: LIGHTS.size].eq(Cat(board.lights)),
            self.led[-1].eq(heartbeat[-1]),
            self.wifi_gpio0.eq(1),  # low asks the ESP32's first firmware to take over
        ]
        return m

    def _pll(self, locked: Signal) -> Instance:
        feedback, pll = Signal(), self.pll
        return Instance(
            "EHXPLLL",
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_FEEDBK_PATH="CLKOP",
            p_CLKI_DIV=pll.clki_div,
            p_CLKFB_DIV=pll.clkfb_div,
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOP_DIV=pll.clkop_div,
            p_CLKOP_CPHASE=pll.clkop_div - 1,
            p_CLKOS_ENABLE="ENABLED",
            p_CLKOS_DIV=pll.clkos_div,
            p_CLKOS_CPHASE=pll.clkos_div - 1,
            i_CLKI=self.clk_25mhz,
            i_CLKFB=feedback,
            i_RST=0,
            i_STDBY=0,
            o_CLKOP=feedback,
            o_CLKOS=ClockSignal(),
            o_LOCK=locked,
        )
