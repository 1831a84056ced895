// Blocks of very different sizes, in a fixed rhythm that a regular sampler would fall into step with.
#include <stdlib.h>

#define SITE __attribute__((noipa))

SITE static void *site_small(void) { return malloc(16); }
SITE static void *site_medium(void) { return calloc(1, 4080); }
SITE static void *site_empty(void) { return malloc(0); }
SITE static void *site_kept(void) { return malloc(200); }
SITE static void *site_huge(void) { return malloc(50000000); }
SITE static void *site_grown(void *block, size_t size) { return realloc(block, size); }

int main(void) {
    for (int i = 0; i < 1000000; i++) {
        free(site_small());
        free(site_medium());
        free(site_empty());
        if (i % 4 == 0 && !site_kept()) return 1;
        if (i % 10 == 0) {
            void *block = site_grown(site_grown(NULL, 1000), 3000);
            if (site_grown(block, (size_t)1 << 60)) return 1;
            free(block);
        }
    }
    return !site_huge();
}
