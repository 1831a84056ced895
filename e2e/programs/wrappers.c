// Thin wrappers of malloc. Built with tail calls, the inner calls seem to come from whoever has called the wrapper.
#include "awkward/common.h"
#include <sys/mman.h>

static volatile int calls;

FRAME void *xmalloc(size_t n) { void *block = malloc(n); CHECK(block); return block; }
FRAME void *xrealloc(void *block, size_t n) { calls++; return realloc(block, n); }
FRAME void xfree(void *block) { calls++; free(block); }
FRAME void *map_pages(size_t n) { void *pages = mmap(NULL, n, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); KEEP(pages); return pages; }
FRAME void unmap_pages(void *pages, size_t n) { calls++; munmap(pages, n); }

SITE_OF(site_freed, xmalloc(n))
SITE_OF(site_small, xmalloc(n))
SITE_OF(site_grown, xrealloc(site_small(100), n))
SITE_OF(site_pages, map_pages(n))

int main(void) {
    void *blocks[100];
    REPEAT(100) blocks[rep] = site_freed(1000);
    REPEAT(10) site_grown(200000);
    REPEAT(100) xfree(blocks[rep]);
    unmap_pages(site_pages(1 << 20), 1 << 20);
}
