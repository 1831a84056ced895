// libipt addresses|count TRACE FILE:OFFSET:LENGTH:ADDRESS...: decodes with Intel's library, to compare with ours.
// `count` uses its block decoder, and prints the instructions and the seconds that they took.
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int list(struct pt_config *config, struct pt_image *image) {
    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
    struct pt_event event;
    struct pt_insn instruction;
    pt_insn_set_image(decoder, image);
    int status = pt_insn_sync_forward(decoder);
    while (status >= 0) {
        if (status & pts_event_pending) status = pt_insn_event(decoder, &event, sizeof event);
        else if ((status = pt_insn_next(decoder, &instruction, sizeof instruction)) >= 0) printf("%lx\n", instruction.ip);
    }
    return status;
}

static int count(struct pt_config *config, struct pt_image *image) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
    struct pt_event event;
    struct pt_block block;
    long instructions = 0;
    pt_blk_set_image(decoder, image);
    int status = pt_blk_sync_forward(decoder);
    while (status >= 0) {
        if (status & pts_event_pending) status = pt_blk_event(decoder, &event, sizeof event);
        else if ((status = pt_blk_next(decoder, &block, sizeof block)) >= 0) instructions += block.ninsn;
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%ld %f\n", instructions, end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
    return status;
}

int main(int words, char **arguments) {
    static uint8_t trace[256 << 20];
    struct pt_config config;
    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + fread(trace, 1, sizeof trace, fopen(arguments[2], "rb"));

    // Only sections of a cache that may keep them mapped hold on to their decoded blocks.
    struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
    struct pt_image *image = pt_image_alloc(NULL);
    pt_iscache_set_limit(cache, UINT64_MAX);
    for (int i = 3; i < words; i++) {
        char file[4096];
        uint64_t offset, length, address;
        if (sscanf(arguments[i], "%4095[^:]:%lx:%lx:%lx", file, &offset, &length, &address) != 4) return 2;
        if (pt_image_add_cached(image, cache, pt_iscache_add_file(cache, file, offset, length, address), NULL) < 0) return 2;
    }
    int status = (strcmp(arguments[1], "count") == 0 ? count : list)(&config, image);
    if (status != -pte_eos) fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
    return status != -pte_eos;
}
