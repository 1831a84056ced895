// Runs its arguments through posix_spawnp. musl gives the child a small stack, most of which a long PATH takes.
#include "awkward/common.h"
#include <spawn.h>

int main(int count, char **arguments) {
    pid_t child;
    KEEP(malloc(1));
    CHECK(posix_spawnp(&child, arguments[1], NULL, NULL, arguments + 1, environ) == 0);
    return reap(child);
}
