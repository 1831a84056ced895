// For each line of input but "quit", eight waiting threads allocate a megabyte each.
#include "awkward/common.h"

enum { THREADS = 8 };
static pthread_barrier_t turn;

static void *work(void *unused) {
    for (;;) {
        pthread_barrier_wait(&turn);
        REPEAT(1000) free(malloc(1000));
        pthread_barrier_wait(&turn);
    }
}

int main(void) {
    char line[100];
    pthread_barrier_init(&turn, NULL, THREADS + 1);
    REPEAT(THREADS) start(work, NULL);
    for (int number = 0; dprintf(1, "ready %d\n", number) && fgets(line, sizeof line, stdin) && *line != 'q'; number++)
        REPEAT(2) pthread_barrier_wait(&turn);
}
