/* The first instructions of the boot ROM and of firmware: they make ready to run C. */
  .section .start, "ax"
  .option norelax
  .global _start
_start:
  j begin
  .weak records
  .word records /* so that a simulator or a debugger can find them: see listen.c */
begin:
  la sp, stack_top
  la t0, trap
  csrw mtvec, t0

  la a0, data_start
  la a1, data_image
  la a2, data_end
  sub a2, a2, a0
  call memcpy
  la a0, bss_start
  li a1, 0
  la a2, bss_end
  sub a2, a2, a0
  call memset

  call main
  tail finish

  .balign 4
trap:
  csrr a0, mcause
  csrr a1, mepc
  tail report_trap
