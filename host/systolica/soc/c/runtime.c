#include "runtime.h"

#include <generated/csr.h>
#include <irq.h>

#define UART_RECEIVED 2 /* the event whose acknowledgement takes a byte out of the queue */
#define EXTERNAL_INTERRUPTS (1 << 11)

typedef uint32_t __attribute__((may_alias)) word;

__attribute__((no_builtin)) void *memcpy(void *to, const void *from, size_t bytes) {
  uint8_t *out = to;
  const uint8_t *in = from;
  if (((uintptr_t)out | (uintptr_t)in) % 4 == 0)
    for (; bytes >= 4; bytes -= 4, out += 4, in += 4) *(word *)out = *(const word *)in;
  while (bytes--) *out++ = *in++;
  return to;
}

__attribute__((no_builtin)) void *memset(void *to, int byte, size_t bytes) {
  uint8_t *out = to;
  if ((uintptr_t)out % 4 == 0)
    for (; bytes >= 4; bytes -= 4, out += 4) *(word *)out = 0x01010101u * (uint8_t)byte;
  while (bytes--) *out++ = (uint8_t)byte;
  return to;
}

__attribute__((no_builtin)) void *memmove(void *to, const void *from, size_t bytes) {
  if ((uintptr_t)to <= (uintptr_t)from) return memcpy(to, from, bytes); /* it copies upward */
  while (bytes--) ((uint8_t *)to)[bytes] = ((const uint8_t *)from)[bytes];
  return to;
}

__attribute__((no_builtin)) int memcmp(const void *a, const void *b, size_t bytes) {
  for (const uint8_t *left = a, *right = b; bytes--; left++, right++)
    if (*left != *right) return *left - *right;
  return 0;
}

uint32_t cycles_now(void) { return csrr(mcycle); }

void send(uint8_t byte) {
  while (uart_txfull_read()) {
  }
  uart_rxtx_write(byte);
}

int receive(uint32_t cycles) {
  uint32_t start = cycles_now();
  while (uart_rxempty_read())
    if (cycles_now() - start >= cycles) return -1;
  int byte = uart_rxtx_read();
  uart_ev_pending_write(UART_RECEIVED);
  return byte;
}

void print(const char *text) {
  while (*text) send(*text++);
}

void print_unsigned(uint32_t number) {
  if (number >= 10) print_unsigned(number / 10);
  send('0' + number % 10);
}

void print_signed(int32_t number) {
  if (number < 0) send('-');
  print_unsigned(number < 0 ? -(uint32_t)number : (uint32_t)number);
}

void print_hex(uint32_t number) {
  print("0x");
  for (int shift = 28; shift >= 0; shift -= 4) send("0123456789abcdef"[number >> shift & 15]);
}

/* Interrupts stay disabled in mstatus. `wfi` still ends when one that `mie` admits is pending. */
void sleep_until(uint32_t interrupts) {
  irq_setmask(interrupts);
  csrw(mie, EXTERNAL_INTERRUPTS);
  while (!(irq_pending() & interrupts)) __asm__ volatile("wfi");
}

void report_status(int status) {
  send(END_OF_TRANSMISSION);
  send(status);
}

void finish(int status) {
  report_status(status);
  for (;;) sleep_until(0);
}

void report_trap(uint32_t cause, uint32_t pc) {
  print("error: the CPU trapped with cause ");
  print_unsigned(cause);
  print(" at ");
  print_hex(pc);
  print("\n");
  finish(1);
}
