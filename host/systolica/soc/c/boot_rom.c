/* The boot ROM. It initializes the DRAM, and loads firmware into it over the serial port.
 *
 * It speaks the protocol of LiteX's `litex_term --kernel`: after a greeting each way come frames of
 * a length, a CRC-16, a command and a payload, which starts with an address.
 */
#include <bios/sfl.h>
#include <generated/soc.h>
#include <liblitedram/sdram.h>
#include <system.h>

#include "runtime.h"

#define GREETING_CYCLES CONFIG_CLOCK_FREQUENCY /* a second between greetings */
#define BYTE_CYCLES (CONFIG_CLOCK_FREQUENCY / 4)
#define HEADER_BYTES 4
#define ADDRESS_BYTES 4
#define MOST_FAILURES 8 /* frames in a row, after which the host is taken to have gone */

static int is_greeting_answered(void) {
  print(SFL_MAGIC_REQ);
  for (const char *expected = SFL_MAGIC_ACK; *expected; expected++)
    if (receive(GREETING_CYCLES) != *expected) return 0;
  return 1;
}

/* CRC-16/XMODEM. */
static uint16_t crc16(const uint8_t *bytes, int count) {
  uint16_t crc = 0;
  while (count--) {
    crc ^= *bytes++ << 8;
    for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
  }
  return crc;
}

/* Receive a frame and obey it. Returns the reply. */
static char serve_frame(void) {
  struct sfl_frame frame = {0};
  for (int k = 0; k < HEADER_BYTES + frame.payload_length; k++) {
    int byte = receive(BYTE_CYCLES);
    if (byte < 0) return SFL_ACK_ERROR;
    ((uint8_t *)&frame)[k] = byte;
  }
  const uint8_t *checked = (uint8_t *)&frame + offsetof(struct sfl_frame, cmd);
  if (crc16(checked, 1 + frame.payload_length) != (frame.crc[0] << 8 | frame.crc[1]))
    return SFL_ACK_CRCERROR;
  if (frame.payload_length < ADDRESS_BYTES) return SFL_ACK_UNKNOWN;

  uint32_t address = 0;
  for (int k = 0; k < ADDRESS_BYTES; k++) address = address << 8 | frame.payload[k];
  if (frame.cmd == SFL_CMD_LOAD) {
    memcpy((void *)address, frame.payload + ADDRESS_BYTES, frame.payload_length - ADDRESS_BYTES);
    return SFL_ACK_SUCCESS;
  }
  if (frame.cmd == SFL_CMD_JUMP) {
    send(SFL_ACK_SUCCESS);
    flush_cpu_icache();
    flush_cpu_dcache();
    ((void (*)(void))address)();
  }
  return SFL_ACK_UNKNOWN;
}

int main(void) {
  sdram_init();
  for (;;) {
    if (!is_greeting_answered()) continue;
    for (int failures = 0; failures < MOST_FAILURES;) {
      char reply = serve_frame();
      send(reply);
      failures = reply == SFL_ACK_SUCCESS ? 0 : failures + 1;
    }
  }
}
