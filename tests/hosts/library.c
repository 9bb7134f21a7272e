/* A library that is safe across fork in the usual way, and may take its time to load. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;

static void take(void) { pthread_mutex_lock(&state); }
static void give(void) { pthread_mutex_unlock(&state); }

__attribute__((constructor)) static void load(void) {
    pthread_atfork(take, give, give);
    if (getenv("SLOW_TO_LOAD")) {
        puts("ready");
        fflush(stdout);
        for (int second = 0; second < 60; second++) sleep(1);
    }
}

void work(void) {
    take();
    void *volatile block = malloc(50000);
    free(block);
    give();
}
