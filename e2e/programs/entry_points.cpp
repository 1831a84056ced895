// An allocator's own entry points, and the edges of operator new. Built once for each allocator; a site in
// TWICE allocates twice and leaks once.
#include "awkward/common.h"
#include <dlfcn.h>
#include <new>

#define TWICE(name, call, release) \
    do { struct name##_holder { static __attribute__((noipa)) void *name() { void *p = (void *)(call); KEEP(p); return p; } }; \
         name##_holder::name(); void *p = name##_holder::name(); release; } while (0)

#if defined(JEMALLOC)
#include <jemalloc/jemalloc.h>
#elif defined(MIMALLOC)
#include <mimalloc.h>
#elif defined(TCMALLOC)
extern "C" void *tc_malloc(size_t), *tc_new(size_t), *tc_realloc(void *, size_t), tc_free_sized(void *, size_t), tc_delete(void *);
#else
extern "C" void *mallocx(size_t, int) __attribute__((weak));
#endif
extern "C" void free_sized(void *, size_t) noexcept __attribute__((weak));

SITE(site_reserve)
SITE_OF(site_failing, operator new(n))
static void *reserve;

int main() {
#ifndef JEMALLOC // It has none, and cannot free that of glibc.
    TWICE(site_pvalloc, pvalloc(100), free(p));
#endif
    TWICE(site_sized, malloc(100), free_sized ? free_sized(p, 100) : free(p));
    TWICE(site_empty_new, new char[0], delete[] (char *)p);
    TWICE(site_aligned_new, operator new(100, std::align_val_t(64)), operator delete(p, std::align_val_t(64)));
    TWICE(site_strdup, strdup("123456789"), free(p));
    TWICE(site_array, reallocarray(nullptr, 10, 10), free(p));
#if defined(JEMALLOC)
    TWICE(site_own, mallocx(100, MALLOCX_ALIGN(64)), sdallocx(p, 100, MALLOCX_ALIGN(64)));
    TWICE(site_own_resize, rallocx(mallocx(10, 0), 5000, 0), dallocx(p, 0));
    TWICE(site_looked_up, ((void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "mallocx"))(100, 0), free(p));
#elif defined(MIMALLOC)
    TWICE(site_own, mi_heap_zalloc_aligned(mi_heap_get_default(), 100, 64), mi_free_size(p, 100));
    TWICE(site_own_resize, mi_reallocn(mi_malloc(10), 50, 100), mi_free(p));
    TWICE(site_looked_up, ((void *(*)(size_t))dlsym(RTLD_DEFAULT, "mi_zalloc"))(100), free(p));
#elif defined(TCMALLOC)
    TWICE(site_own, tc_new(100), tc_delete(p));
    TWICE(site_own_resize, tc_realloc(tc_malloc(10), 5000), tc_free_sized(p, 5000));
    TWICE(site_looked_up, ((void *(*)(size_t))dlsym(RTLD_DEFAULT, "tc_malloc"))(100), free(p));
#else
    CHECK(!mallocx && !dlsym(RTLD_DEFAULT, "mi_malloc"));
#endif

#ifndef MIMALLOC // Debian's is built as C, and aborts where it should throw.
    reserve = site_reserve(77);
    std::set_new_handler([] { free(reserve); std::set_new_handler(nullptr); });
    int caught = 0;
    REPEAT(1000) try { site_failing(SIZE_MAX / 4); } catch (std::bad_alloc &) { caught++; }
    CHECK(caught == 1000);
#endif
    TWICE(site_after_throw, malloc(100), free(p));
}
