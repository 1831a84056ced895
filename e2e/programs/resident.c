/* Programs whose resident memory is easy to misread. The first argument chooses one. */
#include "awkward/common.h"
#include <memtrace.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#define MB 1000000
#define HOLD_US 700000
#define MAP_SITE(name, sharing) SITE_OF(name, mmap(NULL, n, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0))
MAP_SITE(site_shared, MAP_SHARED)
MAP_SITE(site_table, MAP_PRIVATE)
MAP_SITE(site_arena, MAP_PRIVATE)
SITE(site_heap)

static void *filled(void *pages, size_t size) { return memset(pages, 1, size); }

/* Four workers have their parent's heap and its shared memory. The last also maps a table. */
static void workers(void) {
    volatile char *shared = filled(site_shared(40 * MB), 40 * MB);
    filled(site_heap(40 * MB), 40 * MB);
    REPEAT(4) {
        if (fork()) continue;
        prctl(PR_SET_NAME, rep == 3 ? "greedy" : "worker");
        for (size_t at = 0; at < 40 * MB; at += 4096) shared[at];
        if (rep == 3) filled(site_table(30 * MB), 30 * MB);
        usleep(HOLD_US);
        _exit(0);
    }
    while (wait(NULL) > 0) {}
}

/* An allocator reports the blocks that fill its arena. A table that is no arena lies right beside it. */
static void arena(void) {
    char *blocks = site_arena(40 * MB);
    filled(site_table(30 * MB), 30 * MB);
    REPEAT(400) MEMTRACE_ALLOC(filled(blocks + rep * (MB / 10), MB / 10), MB / 10);
    usleep(HOLD_US);
}

/* Pages that are only read are the kernel's page of zeros, and cost nothing. */
static void sparse(void) {
    static volatile char global[100 * MB];
    volatile char *table = site_table(100 * MB);
    for (size_t at = 0; at < 100 * MB; at += 4096) global[at], table[at];
    filled(site_heap(40 * MB), 40 * MB);
    usleep(HOLD_US);
}

/* The heap changes after the fork, so the table is counted while a worker shares it. */
static void forked_table(void) {
    filled(site_table(30 * MB), 30 * MB);
    pid_t worker = fork();
    if (worker) filled(site_heap(3 * MB), 3 * MB);
    usleep(HOLD_US);
    if (worker) reap(worker);
}

FRAME void *use_stack(void *unused) {
    char frame[30 * MB];
    KEEP(filled(frame, sizeof frame));
    usleep(HOLD_US);
    return NULL;
}

static void large_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 20);
    CHECK(pthread_create(&thread, &attributes, use_stack, NULL) == 0);
    join(thread);
}

int main(int count, char **words) {
    CHECK(count == 2);
    if (!strcmp(words[1], "workers")) workers();
    else if (!strcmp(words[1], "sparse")) sparse();
    else if (!strcmp(words[1], "forked-table")) forked_table();
    else if (!strcmp(words[1], "large-stack")) large_stack();
    else arena();
}
