/* LiteDRAM's initialization reports its steps. The boot ROM has no printf, so it runs in silence. */
#define printf(...) ((void)0)
