INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) . = ALIGN(4); } > rom
  data_image = ADDR(.text) + SIZEOF(.text);
  .data : AT(data_image) { data_start = .; *(.data .data.* .sdata .sdata.*) data_end = .; } > sram
  .bss (NOLOAD) : AT(ADDR(.bss)) { bss_start = .; *(.bss .bss.* .sbss .sbss.*) bss_end = .; } > sram
  /DISCARD/ : { *(.eh_frame) }
}

stack_top = ORIGIN(sram) + LENGTH(sram);
