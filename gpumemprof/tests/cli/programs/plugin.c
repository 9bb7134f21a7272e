// Built twice, with names of one length, so that both libraries have the same layout.
#include <stdlib.h>

__attribute__((noinline)) void *NAME(void) {
    void *volatile block = malloc(MEGABYTES << 20);
    return block;
}

void *entry(void) {
    void *volatile block = NAME();
    return block;
}
