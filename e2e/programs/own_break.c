// Keeps its blocks in a table from sbrk. With an argument, malloc then has to grow the heap beyond that table.
#include "awkward/common.h"

SITE(kept)

int main(int count, char **words) {
    void **table = sbrk(8192);
    REPEAT(1000) table[rep] = kept(count > 1 ? 1000 : 100);
}
