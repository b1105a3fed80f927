/* What the boot ROM and firmware have in place of a C library. */
#ifndef RUNTIME_H
#define RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define END_OF_TRANSMISSION 4 /* a simulation ends with this byte, and the status after it */

/* The four functions that a compiler may call even in freestanding code. */
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
int memcmp(const void *a, const void *b, size_t bytes);

/* The serial port. `receive` gives a byte, or -1 if none has come after so many cycles. */
void send(uint8_t byte);
int receive(uint32_t cycles);
void print(const char *text);
void print_unsigned(uint32_t number);
void print_signed(int32_t number);
void print_hex(uint32_t number);

/* The low 32 bits of the CPU's cycle counter. */
uint32_t cycles_now(void);

/* Sleep until one of the interrupts in this mask is pending. No handler runs. */
void sleep_until(uint32_t interrupts);

/* Say that the work is done, with 0 for success. `finish` also stops; returning from main calls it. */
void report_status(int status);
void finish(int status) __attribute__((noreturn));

#endif
