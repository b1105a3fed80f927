/* All that LiteDRAM's initialization needs of this header. */
#include <stddef.h>
#define abs __builtin_abs
