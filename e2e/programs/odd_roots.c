// Keeps all of its blocks, in places that are easy to overlook. The first argument chooses one.
#include "awkward/common.h"
#include <memtrace.h>
#include <sys/mman.h>

enum { COUNT = 1000, LARGE_BYTES = 8 << 20 };

SITE(kept)
SITE(tagged)
static void **volatile g_table;

FRAME void fill(void **table) {
    g_table = table;
    REPEAT(COUNT) table[rep] = kept(100);
}

/* A list of reported blocks, each of which holds one of malloc's. */
FRAME void fill_arena(void **arena) {
    REPEAT(COUNT) {
        void **node = arena + 2 * rep;
        MEMTRACE_ALLOC(node, 2 * sizeof *node);
        node[0] = g_table;
        node[1] = kept(100);
        g_table = node;
    }
}

FRAME void *idle(void *unused) {
    for (;;) pause();
}

/* One mapping has a table and above it a stack, as when the kernel merges the two. A file lies just below. */
static void share_with_stack(void) {
    char path[PATH_MAX];
    size_t page_bytes = getpagesize();
    char *file = mmap(NULL, page_bytes + 2 * LARGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mmap(file, page_bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(own_path(path), O_RDONLY), 0) == file);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, file + page_bytes + LARGE_BYTES, LARGE_BYTES);
    CHECK(pthread_create(&thread, &attributes, idle, NULL) == 0);
    fill((void **)(file + page_bytes));
}

/* The only pointer to the table has a tag, which a snapshot does not see through. */
FRAME void fill_tagged(void) {
    fill(tagged(COUNT * sizeof(void *)));
    g_table = (void **)((uintptr_t)g_table | 1ul << 54);
}

FRAME void wipe_dead_stack(void) { char dead[1 << 16]; memset(dead, 0, sizeof dead); KEEP(dead); }

int main(int count, char **words) {
    static void *static_arena[2 * COUNT];
    void *stack_arena[2 * COUNT];
    CHECK(count == 2);
    if (!strcmp(words[1], "static-arena")) fill_arena(static_arena);
    else if (!strcmp(words[1], "stack-arena")) fill_arena(stack_arena);
    else if (!strcmp(words[1], "below-stack")) share_with_stack();
    else fill_tagged();
    wipe_dead_stack();
    exit(0);
}
