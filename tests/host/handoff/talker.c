/* An application of the driver that generates with a language model. */
#include "model.h"

struct systolica chip;
struct systolica_sequence sequence;
uint8_t file[SYSTOLICA_PADDED(MODEL_FILE_BYTES)] SYSTOLICA_ALIGNED;
static uint8_t input[SYSTOLICA_PADDED(MODEL_INPUT_BYTES)] SYSTOLICA_ALIGNED;
static uint8_t output[SYSTOLICA_PADDED(MODEL_OUTPUT_BYTES)] SYSTOLICA_ALIGNED;
static uint8_t work[SYSTOLICA_PADDED(MODEL_WORK_BYTES)] SYSTOLICA_ALIGNED;

/* Fill `answer` up to an end token or a failure, and keep the score of the last token. */
enum systolica_result talk(const int32_t *prompt, uint32_t count, int32_t *answer, float *score) {
  struct systolica_buffers buffers = {input, output, work, sizeof input, sizeof output, sizeof work};
  enum systolica_result result =
      systolica_load_language(&sequence, &chip, &model_model, file, &buffers);
  if (result == SYSTOLICA_OK) result = systolica_read_prompt(&sequence, prompt, count, UINT32_MAX);
  while (result == SYSTOLICA_OK) {
    *answer++ = sequence.token;
    *score = sequence.logits[sequence.token];
    if (sequence.ended) break;
    result = systolica_next_token(&sequence, UINT32_MAX);
  }
  return result;
}
