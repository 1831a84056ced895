/* Anonymous mappings that are cut, moved and replaced, and some that are not the program's memory. */
#include "awkward/common.h"
#include <sys/mman.h>
#define MIB (1 << 20)
#define RW (PROT_READ | PROT_WRITE)
#define MAP_SITE(name) SITE_OF(name, mmap(NULL, n, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
MAP_SITE(site_holed)
MAP_SITE(site_moved_from)
MAP_SITE(site_covered)
MAP_SITE(site_churn)
MAP_SITE(site_kept)
MAP_SITE(site_touched)
SITE(site_malloc)
FRAME void *site_remap(void *old, size_t from, size_t to) { void *p = mremap(old, from, to, MREMAP_MAYMOVE); KEEP(p); return p; }
FRAME void *site_file(void *at, size_t n) {
    void *p = mmap(at, n, PROT_READ, MAP_PRIVATE | (at ? MAP_FIXED : 0), open("/proc/self/exe", O_RDONLY), 0);
    CHECK(p != MAP_FAILED);
    return p;
}

/* Addresses pass between threads at once. */
static void *churn(void *unused) {
    REPEAT(3000) {
        CHECK(munmap(site_churn(4096), 4096) == 0);
        if (rep % 100 == 0) site_kept(4096);
    }
    return NULL;
}

int main(void) {
    char *holed = site_holed(10 * MIB);
    CHECK(munmap(holed + MIB, 3 * MIB) == 0 && munmap(holed + 1, MIB) == -1);
    site_remap(site_moved_from(MIB), MIB, 5 * MIB);
    site_file(site_covered(4 * MIB), MIB);
    site_remap(site_file(NULL, 4096), 4096, 8192);
    site_malloc(64 * MIB);
    pthread_t threads[4];
    REPEAT(4) threads[rep] = start(churn, NULL);
    REPEAT(4) join(threads[rep]);
    memset(site_touched(40 * MIB), 1, 40 * MIB);
    usleep(300000);
}
