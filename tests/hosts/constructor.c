// Allocates before `main`, as libtorch does.
#include <stdlib.h>

void *table;

__attribute__((constructor)) static void fill_table(void) { table = malloc(30 << 20); }
