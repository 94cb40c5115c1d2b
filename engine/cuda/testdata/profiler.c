// A profiler's side of NVTX, which prints the ranges that it is given.
#include <stdint.h>
#include <stdio.h>

typedef void (*Function)(void);

struct Callbacks {
  size_t size;
  int (*getModule)(int module, Function ***table, unsigned *size);
};

enum { CallbacksTable = 1, CoreModule = 1, RangeStartA = 5, RangeEnd = 7, CoreSize = 16 };

static uint64_t start(const char *name) {
  static unsigned ranges;
  fprintf(stderr, "start %u %s\n", ++ranges, name);
  return ranges;
}

static void end(uint64_t id) { fprintf(stderr, "end %u\n", (unsigned)id); }

int InitializeInjectionNvtx2(const void *(*getTable)(uint32_t)) {
  const struct Callbacks *callbacks = getTable(CallbacksTable);
  Function **table;
  unsigned size;
  if (callbacks->size < sizeof *callbacks || !callbacks->getModule(CoreModule, &table, &size) || size != CoreSize) return 0;
  *table[RangeStartA] = (Function)start;
  *table[RangeEnd] = (Function)end;
  return 1;
}
