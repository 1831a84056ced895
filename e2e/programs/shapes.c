/* Heaps of many shapes, each for about a second and a half. The argument chooses one. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
enum { TICKS = 300, TICK_NS = 5000000, SLOTS = 100000 };

typedef struct {
    void *items[SLOTS];
    int count;
} Shelf;
static Shelf shelves[3];

FRAME static void *xmalloc(size_t size) { return memset(malloc(size), 1, size); }
FRAME static void *blob(size_t size) { return xmalloc(size); }
FRAME static void clear(Shelf *shelf) {
    while (shelf->count) free(shelf->items[--shelf->count]);
}
#define PUT(shelf, size) (shelves[shelf].items[shelves[shelf].count++] = blob(size))

FRAME static void load_tables(void) { for (int i = 0; i < 4000; i++) PUT(0, 2000); }
FRAME static void fill_cache(int tick) { if (tick < TICKS * 2 / 5) PUT(0, 20000); }
FRAME static void fill_batch(int tick) {
    if (tick % 45 == 0) clear(&shelves[1]);
    PUT(1, 20000);
}
FRAME static void log_event(void) { PUT(2, 20000); }
FRAME static void queue_job(void) { PUT(2, 5000); }
FRAME static void add_segment(int tick) { if (tick % 50 == 0) PUT(2, 1000000); }
FRAME static void keep_some(int tick) {
    if (tick % 45 == 0) clear(&shelves[1]);
    PUT(tick % 4 ? 1 : 2, 20000);
}
static char *text;
FRAME static void append_text(int tick) { text = realloc(text, (size_t)(tick + 1) * 10000); }
FRAME static void map_more(void) { mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
FRAME static void lose_name(void) { blob(100); }
FRAME static void lose_buffer(void) { blob(700); }
FRAME static void format_line(void) { for (int i = 0; i < 2000; i++) free(blob(64)); }
FRAME static void sort_all(void) { for (int i = 0; i < 30; i++) PUT(2, 1000000); }

/* Each page of 40 MB keeps one small block. */
FRAME static void keep_key(void) { PUT(0, 32); }
FRAME static void fragment(void) {
    for (int i = 0; i < 10000; i++) PUT(2, 4000), keep_key();
    clear(&shelves[2]);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FRAME static void *reload(void *unused) {
    pthread_mutex_lock(&lock);
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 8;) continue;
    pthread_mutex_unlock(&lock);
    return unused;
}
FRAME static void handle(void) { pthread_mutex_lock(&lock), pthread_mutex_unlock(&lock); }
FRAME static void checksum(void) { for (volatile int i = 0; i < 4000000; i++) continue; }

int main(int argc, char **argv) {
#define IS(name) (argc > 1 && !strcmp(argv[1], name))
    struct timespec next;
    pthread_t thread;
    puts("started");
    load_tables();
    if (IS("fragments")) fragment();
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int tick = 0; tick < TICKS; tick++) {
        fill_cache(tick);
        if (IS("teeth")) keep_some(tick);
        else fill_batch(tick);
        if (IS("several")) log_event(), queue_job();
        if (IS("steps")) add_segment(tick);
        if (IS("realloc")) append_text(tick);
        if (IS("mappings")) map_more();
        if (IS("leaks") && tick < 20) lose_name(), lose_buffer();
        if (IS("churn")) format_line();
        if (IS("spike") && tick == 150) sort_all();
        if (IS("spike") && tick == 160) clear(&shelves[2]);
        if (IS("stall") && tick == 150) pthread_create(&thread, NULL, reload, NULL), pthread_detach(thread);
        if (IS("hot")) checksum();
        handle();
        if ((next.tv_nsec += TICK_NS) >= 1000000000) next.tv_sec++, next.tv_nsec -= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    for (int i = 0; i < 3; i++) clear(&shelves[i]);
    free(text);
}
