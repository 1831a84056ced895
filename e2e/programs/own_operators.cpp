// Operators for own_allocator.c. They take their blocks without calling malloc, or with -DFORWARD from that.
#include "awkward/common.h"

#ifdef FORWARD
FRAME void *checked(size_t n) { void *p = malloc(n); CHECK(p); return p; }
void *operator new(size_t n) { return checked(n); }
void operator delete(void *p) noexcept { free(p); }
#else
static char arena[1 << 20];
static size_t used;

FRAME void *take_for_new(size_t n) { return arena + (used += n) - n; }
void *operator new(size_t n) { void *p = take_for_new(n); KEEP(p); return p; }
void operator delete(void *p) noexcept { KEEP(p); used += 16; }
#endif

SITE_OF(site_new, operator new(n))

__attribute__((constructor)) static void allocate() {
    REPEAT(100) operator delete(site_new(1600));
    site_new(3200);
}
