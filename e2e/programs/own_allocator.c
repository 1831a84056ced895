/* A malloc of its own. With -DREPORTS it tells memtrace about its blocks. */
#include "awkward/common.h"
#ifdef REPORTS
#include <memtrace.h>
#else
#define MEMTRACE_ALLOC(p, n)
#define MEMTRACE_FREE(p)
#define MEMTRACE_RESIZE_BEGIN(p)
#define MEMTRACE_RESIZE_END(p, n)
#endif

static _Alignas(16) char arena[64 << 20];
static size_t used;

static void *take(size_t n) {
    return n > sizeof arena ? NULL : arena + __atomic_fetch_add(&used, (n + 16) & ~15, __ATOMIC_RELAXED);
}
void *malloc(size_t n) { void *p = take(n); MEMTRACE_ALLOC(p, n); return p; }
void *calloc(size_t n, size_t each) { return malloc(n * each); }
void free(void *p) { MEMTRACE_FREE(p); }
void *realloc(void *old, size_t n) {
    MEMTRACE_RESIZE_BEGIN(old);
    void *p = take(n);
    if (p && old) memmove(p, old, n);
    MEMTRACE_RESIZE_END(p, n);
    return p;
}

SITE(site_block)
RESIZE_SITE(site_grown)

FRAME void *worker(void *unused) {
    REPEAT(500) free(site_block(10));
    void *grown = site_grown(site_block(10), 1000);
    errno = 1234;
    CHECK(!site_grown(grown, SIZE_MAX / 2) && errno == 1234);
    return NULL;
}

int main(void) {
    pthread_t thread = start(worker, NULL);
    worker(NULL);
    join(thread);
    pid_t pid = fork();
    if (pid == 0) _exit(worker(NULL) != NULL);
    return reap(pid);
}
