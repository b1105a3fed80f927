INCLUDE generated/regions.ld
ENTRY(_start)

/* All but the stack is in DRAM, where the chip can reach it. `.noinit` is not cleared. */
SECTIONS {
  .text : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) } > main_ram
  .data : { *(.data .data.* .sdata .sdata.*) data_start = .; data_end = .; } > main_ram
  .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* .sbss .sbss.*) bss_end = .; } > main_ram
  .noinit (NOLOAD) : { *(.noinit) } > main_ram
  /DISCARD/ : { *(.eh_frame) }
}

data_image = data_start; /* it is loaded in place, so there is nothing to copy */
stack_top = ORIGIN(sram) + LENGTH(sram);
