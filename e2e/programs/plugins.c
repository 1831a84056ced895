// With -DPLUGIN, a library that allocates with TAKE and frees with GIVE. Otherwise a program that loads one, in the way
// that its first argument says, and does so three times. With a third argument, it first waits for input.
#include "awkward/common.h"
#include <dlfcn.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef PLUGIN
#ifdef TAKE
void *mallocx(size_t, int);
#else
#define TAKE malloc(n)
#endif
SITE_OF(site_constructor, TAKE)
SITE_OF(site_plugin, TAKE)
SITE_OF(site_mapped, mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
static void *early;

__attribute__((constructor)) static void begin(void) { early = site_constructor(700); }
void plugin_work(void) {
    REPEAT(100) free(site_plugin(100));
    free(early);
    early = NULL;
    site_mapped(1 << 20);
}
void plugin_consume(void *block) { free(block); }
#else
SITE(site_host)

// An older loader has 2 MB between its segments. This takes all free pages above them, so the next library lies there.
static void aim_at_gap_in_loader(void) {
    uintptr_t page;
    do page = (uintptr_t)mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    while (page > getauxval(AT_BASE) + (2 << 20));
    CHECK(page > getauxval(AT_BASE) + (1 << 20));
}

int main(int count, char **arguments) {
    if (count > 3) dprintf(1, "ready %d\n", getpid()), getchar();
    int is_deep = strcmp(arguments[1], "deep") == 0;
    if (strcmp(arguments[1], "gap") == 0) aim_at_gap_in_loader();
    REPEAT(3) {
#ifdef __GLIBC__
        void *plugin = strcmp(arguments[1], "namespace") == 0 ? dlmopen(LM_ID_NEWLM, arguments[2], RTLD_NOW)
                                                              : dlopen(arguments[2], RTLD_NOW | (is_deep ? RTLD_DEEPBIND : 0));
#else
        void *plugin = dlopen(arguments[2], RTLD_NOW);
        // musl never unloads it, so its constructor runs once.
        if (rep > 0) break;
#endif
        CHECK(plugin || (say(dlerror()), 0));
        ((void (*)(void))dlsym(plugin, "plugin_work"))();
        if (is_deep) ((void (*)(void *))dlsym(plugin, "plugin_consume"))(site_host(5000));
        dlclose(plugin);
    }
}
#endif
