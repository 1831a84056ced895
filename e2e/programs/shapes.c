/* Causes of findings that only a real program can show. The argument chooses one; with any other, it is healthy. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
enum { TICKS = 200, TICK_NS = 5000000, PAGES = 10000, ARENA_BYTES = 10 << 20 };

static void *kept[2 * PAGES];
static int kept_count;

FRAME static void *xmalloc(size_t size) { return memset(malloc(size), 1, size); }
FRAME static void *blob(size_t size) { return xmalloc(size); }
#define KEEP(size) (kept[kept_count++] = blob(size))

FRAME static void load_tables(void) { for (int i = 0; i < 400; i++) KEEP(2000); }
FRAME static void log_event(void) { KEEP(20000); }
FRAME static void queue_job(void) { KEEP(5000); }
FRAME static void lose_name(void) { blob(2000); }
FRAME static void lose_buffer(void) { blob(14000); }

/* Leaves one small block on each page of 40 MB. */
FRAME static void keep_key(void) { KEEP(32); }
FRAME static void fragment(void) {
    static void *values[PAGES];
    for (int i = 0; i < PAGES; i++) {
        values[i] = blob(4000);
        keep_key();
    }
    for (int i = 0; i < PAGES; i++) free(values[i]);
}
FRAME static void map_arena(void) {
    memset(mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, ARENA_BYTES);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t has_started;
FRAME static void *handle(void *unused) {
    pthread_barrier_wait(&has_started);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return unused;
}
FRAME static void stall(void) {
    pthread_t thread;
    pthread_barrier_init(&has_started, NULL, 2);
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, handle, NULL);
    pthread_barrier_wait(&has_started);
    usleep(200000);
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);
}

/* Runs for a second, since findings about levels need at least half of one. */
static void serve(int grows) {
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (int tick = 0; tick < TICKS; tick++) {
        if (grows) {
            log_event();
            queue_job();
        }
        next.tv_nsec += TICK_NS;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}

int main(int argc, char **argv) {
    const char *shape = argc > 1 ? argv[1] : "healthy";
    puts("started");
    load_tables();
    if (!strcmp(shape, "leaks")) {
        lose_name();
        lose_buffer();
    } else if (!strcmp(shape, "stall")) {
        stall();
    } else if (!strcmp(shape, "fragments")) {
        map_arena();
        fragment();
        serve(0);
    } else {
        serve(!strcmp(shape, "several"));
    }
    while (kept_count) free(kept[--kept_count]);
}
