/* The example firmware. It streams frames through a model, and prints each one's scores.
 *
 * A frame is the input of one run. The first come from a recording that is linked in, and the rest
 * from the serial port. The model's state carries from frame to frame, as a wake word's must.
 */
#include <generated/csr.h>
#include <generated/mem.h>
#include <system.h>

#include "model.h"
#include "recording.h"
#include "runtime.h"

#define SCORES_SHOWN 16
#define BUFFER(name, bytes) \
  uint8_t name[SYSTOLICA_PADDED(bytes)] SYSTOLICA_ALIGNED __attribute__((section(".noinit")))

static BUFFER(input, MODEL_INPUT_BYTES);
static BUFFER(output, MODEL_OUTPUT_BYTES);
static BUFFER(work, MODEL_WORK_BYTES);

/* What each frame of the recording gave. */
struct record {
  struct systolica_counters counters;
  uint32_t output[(MODEL_OUTPUT_BYTES + 3) / 4];
} records[RECORDED_FRAMES] __attribute__((section(".noinit")));

static struct systolica chip;

/* VexRiscv's data cache writes through, so it never needs cleaning. It is dropped as a whole. */
static void invalidate(void *context, void *data, size_t bytes) { flush_cpu_dcache(); }

static void check(enum systolica_result result) {
  if (result == SYSTOLICA_OK) return;
  print("error: ");
  if (result == SYSTOLICA_FAULTED || result == SYSTOLICA_BUSY) {
    struct systolica_diagnosis diagnosis;
    systolica_diagnose(&chip, &diagnosis);
    print(result == SYSTOLICA_BUSY ? "the chip has run out of cycles" : "the chip stopped");
    print(" at word ");
    print_unsigned(diagnosis.pc);
    if (diagnosis.fault) print(": "), print(systolica_fault_name(diagnosis.fault));
  } else {
    print(systolica_result_text(result));
  }
  print("\n");
  finish(1);
}

/* Run the model on `input`. The CPU sleeps, and leaves the DRAM to the chip. */
static void run(void) {
  if (!CARRY_STATE) check(systolica_reset_state(&chip));
  timer0_en_write(0);
  timer0_load_write(MAX_CYCLES);
  timer0_en_write(1);
  timer0_ev_pending_write(1);
  check(systolica_start(&chip));
  sleep_until(1 << SYSTOLICA_INTERRUPT | 1 << TIMER0_INTERRUPT);
  systolica_acknowledge(&chip);
  check(systolica_poll(&chip));
}

/* Integers are printed as the chip stores them, and floats as their bits. */
static void print_tensor(const struct systolica_tensor *tensor) {
  const char *type = tensor->type, *last = type;
  while (last[1]) last++;
  uint32_t size = *last == '8' ? 1 : *last == '6' ? 2 : 4, count = tensor->bytes / size;
  for (uint32_t k = 0; k < count && k < SCORES_SHOWN; k++) {
    uint32_t bits = 0, sign = 1u << (8 * size - 1);
    memcpy(&bits, output + tensor->offset + k * size, size);
    send(' ');
    if (*type == 'i') print_signed((int32_t)((bits ^ sign) - sign));
    else if (*type == 'u') print_unsigned(bits);
    else print_hex(bits);
  }
  if (count > SCORES_SHOWN) print(" ...");
}

static void print_scores(uint32_t frame, const struct systolica_counters *counters) {
  print("frame ");
  print_unsigned(frame);
  print(", ");
  print_unsigned(counters->cycles);
  print(" cycles");
  for (uint32_t k = 0; k < model_program.output_count; k++) {
    send(k ? ';' : ':');
    print_tensor(&model_program.outputs[k]);
  }
  print("\n");
}

static void receive_frame(void) {
  for (uint32_t at = 0; at < MODEL_INPUT_BYTES;) {
    int byte = receive(CONFIG_CLOCK_FREQUENCY);
    if (byte < 0) at = 0; /* a pause of a second starts the frame again */
    else input[at++] = byte;
  }
}

int main(void) {
  struct systolica_platform platform = {.context = (void *)SYSTOLICA_BASE, .invalidate = invalidate};
  struct systolica_buffers buffers = {input, output, work, sizeof input, sizeof output, sizeof work};
  check(systolica_open(&chip, &platform));
  check(systolica_load(&chip, &model_program, &buffers));
  systolica_enable_interrupts(&chip, SYSTOLICA_IRQ_ENABLE_DONE);
  timer0_ev_enable_write(1);

  uint32_t frame = 0;
  for (; frame != RECORDED_FRAMES; frame++) {
    memcpy(input, recording + frame * RECORDED_FRAME_BYTES, MODEL_INPUT_BYTES);
    run();
    systolica_read_counters(&chip, &records[frame].counters);
    memcpy(records[frame].output, output, MODEL_OUTPUT_BYTES);
    print_scores(frame, &records[frame].counters);
  }
  report_status(0);

  while (MODEL_INPUT_BYTES) {
    struct systolica_counters counters;
    receive_frame();
    run();
    systolica_read_counters(&chip, &counters);
    print_scores(frame++, &counters);
  }
  return 0;
}
