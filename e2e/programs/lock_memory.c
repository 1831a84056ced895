// Linked into a program, it locks all of that program's memory, as databases and audio servers do.
#include "awkward/common.h"
#include <sys/mman.h>

__attribute__((constructor)) static void lock_memory(void) { CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0); }
