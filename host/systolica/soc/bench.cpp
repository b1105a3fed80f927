// The Verilated system, as a library for simulator.py.

#include <cstdint>
#include <memory>
#include <string>

#include "Vsoc.h"
#include "verilated.h"
#include "verilated_syms.h"

struct Bench {
  Bench() {
    context.threads(1);
    Verilated::threadContextp(&context);
    soc = std::make_unique<Vsoc>(&context);
    soc->serial_source_ready = 1;
    soc->eval();
  }

  VerilatedContext context;
  std::unique_ptr<Vsoc> soc;
};

// Bytes on the serial port, of which `count` have moved.
struct Bytes {
  uint8_t* data;
  int64_t size, count;
};

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Bench* bench_open() { return new Bench; }

EXPORT void bench_close(Bench* bench) {
  Verilated::threadContextp(&bench->context);
  delete bench;
}

EXPORT void* bench_sdram_bank(Bench* bench, int bank) {
  std::string name = "sdram_bank" + std::to_string(bank);
  return bench->context.scopeFind("TOP.soc")->varFind(name.c_str())->datap();
}

// Runs for so many cycles, or until `from_soc` is full. Returns the cycles that it ran.
EXPORT int64_t bench_advance(Bench* bench, int64_t cycles, Bytes* to_soc, Bytes* from_soc) {
  Vsoc& soc = *bench->soc;
  int64_t cycle = 0;
  for (; cycle < cycles && from_soc->count < from_soc->size; cycle++) {
    soc.serial_sink_valid = to_soc->count < to_soc->size;
    soc.serial_sink_data = soc.serial_sink_valid ? to_soc->data[to_soc->count] : 0;
    soc.clk = 0;
    soc.eval();
    to_soc->count += soc.serial_sink_valid && soc.serial_sink_ready;
    if (soc.serial_source_valid) from_soc->data[from_soc->count++] = soc.serial_source_data;
    soc.clk = 1;
    soc.eval();
  }
  return cycle;
}
