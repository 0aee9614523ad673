// The library that every module calls into. It runs one launch at a time.
#include <math.h>

#include "threads.h"
#include "checker.h"
#include "halves.h"
#include "matrix.h"

EXPORT const char* sim_launch(const Entry* entry, const Word* args, unsigned blocks, unsigned wave, bool checked,
                              const Span* spans, size_t count) {
  launch = {entry, args, wave, checked};
  const char* outcome = !checked || watch(spans, count) ? run(blocks) : "there is no memory left to check it";
  unwatch();
  return outcome;
}
