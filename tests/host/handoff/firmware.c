/* An application of the driver. The test supplies the hooks and calls these functions. */
#include "model.h"

struct systolica chip;
uint8_t input[MODEL_INPUT_BYTES] SYSTOLICA_ALIGNED, output[MODEL_OUTPUT_BYTES] SYSTOLICA_ALIGNED;
uint8_t work[SYSTOLICA_PADDED(MODEL_WORK_BYTES)] SYSTOLICA_ALIGNED;

/* The arguments spoil the call. */
enum systolica_result load(size_t skew, size_t shortfall, uint32_t other_identity) {
  struct systolica_program program = model_program;
  struct systolica_buffers buffers = {input, output, work, sizeof input, sizeof output, sizeof work};
  buffers.input = input + skew;
  buffers.output_bytes -= shortfall;
  program.identity ^= other_identity;
  return systolica_load(&chip, &program, &buffers);
}

const char *input_name(void) { return model_program.inputs[0].name; }

uint32_t cycles(void) {
  struct systolica_counters counters;
  systolica_read_counters(&chip, &counters);
  return counters.cycles;
}

/* The fault, the pc, and the four fields of one engine's state. */
void diagnose(enum systolica_engine engine, uint32_t words[6]) {
  struct systolica_diagnosis diagnosis;
  systolica_diagnose(&chip, &diagnosis);
  words[0] = diagnosis.fault;
  words[1] = diagnosis.pc;
  words[2] = diagnosis.engines[engine].retired;
  words[3] = (uint32_t)diagnosis.engines[engine].busy;
  words[4] = (uint32_t)diagnosis.engines[engine].waiting;
  words[5] = diagnosis.engines[engine].awaited;
}
