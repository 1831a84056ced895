// Exits with blocks that only threads hold. Their stacks lie in one mapping, as under glibc 2.42, whose guards are no mappings.
#include "awkward/common.h"
#include <sys/mman.h>

enum { THREADS = 4, STACK_BYTES = 1 << 20, LOW_BYTES = 1 << 16, GUARD_INSTALL = 102 };

static __thread void *volatile t_block;
static pthread_barrier_t started;
SITE(kept_in_variable)
SITE(kept_by_key)
SITE(kept_on_stack)
SITE(lost)

FRAME void wipe_dead_stack(void) { char dead[LOW_BYTES]; memset(dead, 0, sizeof dead); KEEP(dead); }

FRAME void keep_thread_locals(void) {
    pthread_key_t key;
    t_block = kept_in_variable(1000);
    CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, kept_by_key(2000)) == 0);
}

FRAME void *hold(void *unused) {
    void *volatile block = kept_on_stack(3000);
    keep_thread_locals();
    wipe_dead_stack();
    pthread_barrier_wait(&started);
    for (;;) pause();
    return block;
}

int main(void) {
    char *stacks = mmap(NULL, LOW_BYTES + THREADS * STACK_BYTES, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    CHECK(mprotect(stacks, LOW_BYTES, PROT_NONE) == 0);
    pthread_barrier_init(&started, NULL, THREADS + 1);
    REPEAT(THREADS) {
        char *stack = stacks + LOW_BYTES + rep * STACK_BYTES;
        // Linux has such guards from 6.13 on.
        madvise(stack, LOW_BYTES, GUARD_INSTALL);
        pthread_attr_t attributes;
        pthread_t thread;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stack, STACK_BYTES);
        CHECK(pthread_create(&thread, &attributes, hold, NULL) == 0);
    }
    pthread_barrier_wait(&started);
    keep_thread_locals();
    lost(5000);
    wipe_dead_stack();
}
