// The Verilated chip and its external memory, as a library for verilator_backend.py.
// The memory follows the rules stated in memory.py; the names here are the same.

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "Vsystolica.h"
#include "ports.h"
#include "verilated.h"
#if LINKS
#include "wires.h"
#endif
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

constexpr int64_t RATE_UNITS = 1000;
constexpr uint8_t DECODE_ERROR = 3;
enum Stop { BUDGET, INTERRUPT, QUIET };

struct PortTiming {
  int64_t width_bytes, rate, latency_cycles, stall_seed, burst_cost, channel, channels;
};

struct Settings {
  int64_t busy, pulses, array, signs_of_life;  // masks on the trace port
  int64_t quiet_cycles, period_fs;
  int64_t dump_from, dump_until;  // cycles of the first run; if both are 0, the waveform has all
  PortTiming ports[CHANNELS + WEIGHT_PORT];
};

struct Memory {
  uint8_t* bytes;
  uint64_t size;
};

// Verilator keeps a wide signal as little-endian words, so any width can be seen as bytes.
struct ReadPins {
  CData &arvalid, &arready, &arlen, &rvalid, &rresp, &rlast;
  uint64_t araddr;
  void* rdata;
};

struct WritePins {
  CData &awvalid, &awready, &awlen, &wvalid, &wready, &bvalid, &bresp;
  uint64_t awaddr;
  const void *wdata, *wstrb;
};

#define READ_PINS(bus)                                                                      \
  ReadPins {                                                                                \
    bus##_arvalid, bus##_arready, bus##_arlen, bus##_rvalid, bus##_rresp, bus##_rlast,      \
        bus##_araddr, &bus##_rdata                                                          \
  }

#define WRITE_PINS(bus)                                                                     \
  WritePins {                                                                               \
    bus##_awvalid, bus##_awready, bus##_awlen, bus##_wvalid, bus##_wready, bus##_bvalid,    \
        bus##_bresp, bus##_awaddr, &bus##_wdata, &bus##_wstrb                               \
  }

class MemoryPort {
 public:
  explicit MemoryPort(PortTiming timing) : timing(timing), random(timing.stall_seed) {}

  bool idle() const { return reads.empty() && writes.empty() && responses.empty(); }

  void cycle(Memory memory, ReadPins r, WritePins* w) {
    stir();
    r.arready = unstalled(0);
    r.rvalid = 0;
    if (w) {
      w->awready = unstalled(1);
      w->wready = 0;
      w->bvalid = unstalled(3) && !responses.empty() && responses.front().due <= now;
      if (w->bvalid) {
        w->bresp = responses.front().response;
        responses.pop_front();
      }
    }

    int64_t cost = timing.width_bytes * RATE_UNITS;
    credit = std::min(credit + timing.rate, cost + timing.rate - 1);
    bool can_read = !reads.empty() && reads.front().due <= now;
    bool can_write = !writes.empty() && w->wvalid;
    if (unstalled(2) && credit >= cost && (can_read || can_write)) {
      credit -= cost;
      bool writing = can_write && (writes_first || !can_read);
      writes_first = !writing;
      writing ? write_beat(memory, *w) : read_beat(memory, r);
    }

    if (r.arready && r.arvalid)
      reads.push_back({in_memory(r.araddr), r.arlen + 1, now + timing.latency_cycles});
    if (w && w->awready && w->awvalid) writes.push_back({in_memory(w->awaddr), w->awlen + 1});
    now++;
  }

 private:
  struct Burst {
    uint64_t address;
    int beats;
    int64_t due = 0;
    uint8_t response = 0;
  };

  uint64_t in_memory(uint64_t address) const {
    return address * timing.channels + timing.channel * timing.width_bytes;
  }

  void stir() {
    random ^= random << 13;
    random ^= random >> 17;
    random ^= random << 5;
    if (now % 32 == 0) severity = random >> 28;
  }

  bool unstalled(int channel) const { return (random >> 4 * channel & 15) >= severity; }

  void read_beat(Memory memory, ReadPins r) {
    Burst& burst = reads.front();
    bool inside = burst.address + timing.width_bytes <= memory.size;
    r.rvalid = 1;
    r.rlast = burst.beats == 1;
    r.rresp = inside ? 0 : DECODE_ERROR;
    if (inside) std::memcpy(r.rdata, memory.bytes + burst.address, timing.width_bytes);
    burst.address += timing.width_bytes * timing.channels;
    if (--burst.beats) return;
    credit -= timing.burst_cost;
    reads.pop_front();
  }

  void write_beat(Memory memory, WritePins w) {
    Burst& burst = writes.front();
    auto data = static_cast<const uint8_t*>(w.wdata), strobes = static_cast<const uint8_t*>(w.wstrb);
    w.wready = 1;
    if (burst.address + timing.width_bytes > memory.size) {
      burst.response = DECODE_ERROR;
    } else {
      for (int k = 0; k < timing.width_bytes; k++)
        if (strobes[k / 8] >> k % 8 & 1) memory.bytes[burst.address + k] = data[k];
    }
    burst.address += timing.width_bytes * timing.channels;
    if (--burst.beats) return;
    credit -= timing.burst_cost;
    burst.due = now + timing.latency_cycles;
    responses.push_back(burst);
    writes.pop_front();
  }

  PortTiming timing;
  uint32_t random, severity = 0;
  int64_t now = 0, credit = 0;
  bool writes_first = false;
  std::deque<Burst> reads, writes, responses;
};

#if VM_TRACE
// Keeps the error of a write that fails, on which Verilator would abort the process.
struct WaveformFile : VerilatedVcdFile {
  ssize_t write(const char* bytes, ssize_t size) override {
    ssize_t written = VerilatedVcdFile::write(bytes, size);
    if (written >= 0 || errno == EINTR || errno == EAGAIN) return written;
    error = errno;
    return size;
  }
  int error = 0;
};
#endif

struct Bench {
  Bench(const Settings& settings, const char* waveform)
      : settings(settings), ports(std::begin(settings.ports), std::end(settings.ports)) {
    context.randReset(2);  // on-chip memories start as garbage, as they do in silicon
    context.randSeed(1);
    context.threads(1);
    context.traceEverOn(waveform);
    Verilated::threadContextp(&context);
    chip = std::make_unique<Vsystolica>(&context);
#if VM_TRACE
    chip->trace(&vcd, 99);
    vcd.set_time_unit("ps");
    vcd.set_time_resolution("ps");
    vcd.open(waveform);
#endif
    Vsystolica& c = *chip;
    c.s_axil_arvalid = c.s_axil_awvalid = c.s_axil_wvalid = c.s_axil_arprot = c.s_axil_awprot = 0;
    c.s_axil_rready = c.s_axil_bready = 1;
    c.s_axil_wstrb = 15;
    serve_memory(false);
#if LINKS
    unplug(c);
#endif
    c.clk = c.rst = 0;
    c.eval();
  }

  void serve_memory(bool busy) {
    Vsystolica& c = *chip;
    MemoryPort* port = ports.data();
    auto serve = [&](ReadPins reads, WritePins writes) {
      reads.rvalid = writes.bvalid = 0;
      if (busy) port++->cycle(memory, reads, &writes);
    };
#define SERVE(bus) serve(READ_PINS(c.bus), WRITE_PINS(c.bus));
    MEMORY_BUSES(SERVE)
#if WEIGHT_PORT
    c.m_axi_weights_rvalid = 0;
    if (busy) port->cycle(memory, READ_PINS(c.m_axi_weights), nullptr);
#endif
  }

  bool is_dumped() const {
    if (!runs) return settings.dump_from < 0 || !settings.dump_until;
    int64_t now = ticks - first_tick;
    return !settings.dump_until || (runs == 1 && settings.dump_from <= now && now < settings.dump_until);
  }

  void edge(bool level) {
    chip->clk = level;
    chip->eval();
#if VM_TRACE
    if (is_dumped()) vcd.dump(static_cast<uint64_t>((2 * ticks + level) * settings.period_fs / 2000));
#endif
  }

  void tick() {
    int64_t trace = chip->activity;
    bool busy = trace & settings.busy;
    if (busy) {
      if (!(last_trace & settings.busy)) cycle = 0, first_tick = ticks, runs++;
      if (trace & settings.pulses || (trace ^ last_trace) & (settings.array | settings.busy))
        log.insert(log.end(), {cycle, trace});
      cycle++;
    }
    serve_memory(busy);
    bool alive = trace & settings.signs_of_life;
    for (const MemoryPort& port : ports) alive = alive || !port.idle();
    quiet = alive || trace != last_trace ? 0 : quiet + 1;
    last_trace = trace;
    edge(0);
    edge(1);
    ticks++;
  }

  // An idle register file takes a request at once.
  void transact(CData& request, CData& also, CData& answered) {
    request = also = 1;
    tick();
    request = also = 0;
    while (!answered) tick();
  }

  bool done() const { return chip->irq && !(last_trace & settings.busy); }

  Stop advance(int64_t cycles) {
    while (cycles--) {
      tick();
      if (done()) return INTERRUPT;
      if (quiet >= settings.quiet_cycles) return quiet = 0, QUIET;
    }
    return BUDGET;
  }

  Settings settings;
  VerilatedContext context;
  std::unique_ptr<Vsystolica> chip;
#if VM_TRACE
  WaveformFile file;
  VerilatedVcdC vcd{&file};
#endif
  Memory memory{};
  std::vector<MemoryPort> ports;
  int64_t ticks = 0, first_tick = 0, runs = 0, cycle = 0, quiet = 0, last_trace = 0;
  std::vector<int64_t> log, handed_over;
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void* bench_open(const Settings* settings, const char* waveform) {
  return new Bench(*settings, waveform);
}

EXPORT void bench_close(Bench* bench) {
  Verilated::threadContextp(&bench->context);
  delete bench;
}

EXPORT void bench_attach_memory(Bench* bench, uint8_t* bytes, uint64_t size) {
  bench->memory = {bytes, size};
}

EXPORT uint32_t bench_read_register(Bench* bench, uint32_t offset) {
  Vsystolica& c = *bench->chip;
  c.s_axil_araddr = offset;
  bench->transact(c.s_axil_arvalid, c.s_axil_arvalid, c.s_axil_rvalid);
  uint32_t value = c.s_axil_rdata;
  bench->tick();
  return value;
}

EXPORT void bench_write_register(Bench* bench, uint32_t offset, uint32_t value) {
  Vsystolica& c = *bench->chip;
  c.s_axil_awaddr = offset;
  c.s_axil_wdata = value;
  bench->transact(c.s_axil_awvalid, c.s_axil_wvalid, c.s_axil_bvalid);
  bench->tick();
}

EXPORT int bench_advance(Bench* bench, int64_t cycles) { return bench->advance(cycles); }

EXPORT void bench_run_ticks(Bench* bench, int64_t* ticks) {
  ticks[0] = bench->first_tick;
  ticks[1] = bench->first_tick + bench->cycle;
}

#if VM_TRACE
// Returns the errno of any write that has failed.
EXPORT int bench_flush_waveform(Bench* bench) {
  bench->vcd.flush();
  return bench->file.error;
}
#endif

#if VM_COVERAGE
// Ends with a cycle of reset, which no run has.
EXPORT void bench_write_coverage(Bench* bench, const char* path) {
  for (bool level : {true, false}) bench->chip->rst = level, bench->tick();
  bench->context.coveragep()->write(path);
}
#endif

// The events stay valid until the next call.
EXPORT int64_t bench_take_events(Bench* bench, const int64_t** events) {
  bench->handed_over = std::move(bench->log);
  bench->log.clear();
  *events = bench->handed_over.data();
  return bench->handed_over.size() / 2;
}

#if LINKS
// The chips of a slice and the wires between them, for slices.py.
struct Fabric {
  std::vector<Bench*> benches;
  std::vector<Wire> wires;
};

EXPORT Fabric* fabric_open(Bench** benches, int64_t chips, const WireSettings* wires, int64_t count) {
  auto fabric = new Fabric{{benches, benches + chips}, {}};
  for (const WireSettings* s = wires; s < wires + count; s++)
    fabric->wires.emplace_back(*s, *benches[s->sender]->chip, *benches[s->receiver]->chip);
  return fabric;
}

EXPORT void fabric_close(Fabric* fabric) { delete fabric; }

EXPORT int fabric_advance(Fabric* fabric, int64_t cycles, int64_t quiet_cycles) {
  bool ended = false;
  while (cycles-- && !ended) {
    for (Wire& wire : fabric->wires) wire.cycle();
    ended = true;
    for (Bench* bench : fabric->benches) {
      bench->tick();
      ended &= bench->done() || bench->quiet >= quiet_cycles;
    }
  }
  for (Bench* bench : fabric->benches) unplug(*bench->chip);
  return ended ? INTERRUPT : BUDGET;
}
#endif
