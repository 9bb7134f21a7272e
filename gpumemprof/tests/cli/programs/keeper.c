/* Keeps 4 MB in a list that it frees before it ends, and loses 1 MB. */
#include <stdlib.h>

struct entry {
    struct entry *next;
    char *body;
};

static struct entry *volatile newest;

__attribute__((noinline)) char *make_body(size_t bytes) {
    char *body = malloc(bytes);
    body[0] = 1;
    return body;
}

__attribute__((noinline)) void remember(char *body) {
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){newest, body};
    newest = entry;
}

__attribute__((noinline)) int lose(void) { return make_body(4 << 10)[0] + 1; }

int main(void) {
    for (int round = 0; round < 256; round++) {
        remember(make_body(16 << 10));
        lose();
    }
    for (struct entry *entry; (entry = newest); free(entry)) {
        newest = entry->next;
        free(entry->body);
    }
    return 0;
}
