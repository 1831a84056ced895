/* Usage: limits MAPPED_MB PAUSE_MS KNOWN_BYTES NEW_BYTES
 * It holds a mapping during the pause. Then it loses the known bytes in a third party's file, and the new ones in its own. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

FRAME static void lose_known(long bytes);

FRAME static void lose_new(long bytes) {
    for (; bytes > 0; bytes -= 1000) malloc(1000);
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    size_t size = atol(arguments[1]) * 1000000;
    void *pages = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    usleep(atol(arguments[2]) * 1000);
    munmap(pages, size);
    lose_known(atol(arguments[3]));
    lose_new(atol(arguments[4]));
}

#line 1 "third_party/library.c"
FRAME static void lose_known(long bytes) {
    for (; bytes > 0; bytes -= 1000) malloc(1000);
}
