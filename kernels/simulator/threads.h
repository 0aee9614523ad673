// Runs blocks one after another. A thread runs until it ends, or waits for others.
#include <signal.h>

#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "fiber.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
typedef unsigned long long Word;

// The odd size keeps the tops of the stacks out of each other's cache sets.
constexpr unsigned BLOCK = 256, STACK = (256 << 10) + 320;

struct Entry { void* kernel; void (*call)(void* kernel, const Word* args); };
enum State { ENDED, READY, AT_SHUFFLE, AT_MATRIX, AT_BARRIER };
struct Thread;
typedef void (*Instruction)(const Thread* lanes);
struct Operands { Instruction instruction; const void *a, *b; float* c; };
struct Thread { State state; unsigned fiber, mask; uintptr_t site; Word sent, received; Operands operands; };

extern "C" { __attribute__((visibility("default"))) unsigned sim_thread, sim_block, sim_grid; }

static struct { const Entry* entry; const Word* args; unsigned wave; bool checked; } launch;
static Thread threads[BLOCK];
static Context scheduler, fibers[BLOCK], host, abandoned;
alignas(64) static char stacks[BLOCK + 1][STACK];
static unsigned started, fiber;
static char message[256];

// Counts the stretches between barriers through the whole launch, from 1.
static Word epoch, block_epoch;

[[noreturn]] __attribute__((format(printf, 1, 2))) static void fault(const char* format, ...) {
  const int length = snprintf(message, sizeof message, "block %u, thread %u: ", sim_block, sim_thread);
  va_list rest;
  va_start(rest, format);
  vsnprintf(message + length, sizeof message - length, format, rest);
  va_end(rest);
  sim_switch(&abandoned, &host);
  __builtin_unreachable();
}

// A thread that never waits hands its fiber to the next, and so costs only a call.
static void work() {
  while (started < BLOCK) {
    sim_thread = started++;
    launch.entry->call(launch.entry->kernel, launch.args);
    threads[sim_thread].state = ENDED;
  }
  sim_switch(&abandoned, &scheduler);
}

// Checked code is not duplicated by the optimizer, so its addresses tell apart even two uses of one inline function.
#define SITE(line) (launch.checked ? (uintptr_t)__builtin_return_address(0) : line)

static inline Thread& wait(State state, uintptr_t site) {
  Thread& self = threads[sim_thread];
  self.state = state, self.site = site, self.fiber = fiber;
  // Straight to the next lane where possible: its returns are the same as this one's, and so are predicted.
  Context *from = &fibers[fiber], *to = &scheduler;
  if ((sim_thread + 1) & (launch.wave - 1) && threads[sim_thread + 1].state == READY)
    to = &fibers[fiber = threads[++sim_thread].fiber];
  sim_switch(from, to);
  return self;
}

EXPORT void sim_barrier(int line) { wait(AT_BARRIER, SITE(line)); }

EXPORT Word sim_shuffle(Word value, unsigned mask, int line) {
  if (mask >= launch.wave) fault("shuffle mask %d reaches outside a wave of %u", mask, launch.wave);
  threads[sim_thread].sent = value, threads[sim_thread].mask = mask;
  return wait(AT_SHUFFLE, SITE(line)).received;
}

// Lanes whose partners are elsewhere go on waiting, since those may be finishing a branch.
static bool exchange(unsigned first) {
  unsigned served[64], count = 0, stuck = BLOCK;
  for (unsigned t = first; t < first + launch.wave; t++) {
    Thread& self = threads[t];
    if (self.state != AT_SHUFFLE) continue;
    const Thread& partner = threads[t ^ self.mask];
    if (partner.state == AT_SHUFFLE && partner.site == self.site) self.received = partner.sent, served[count++] = t;
    else if (stuck == BLOCK) stuck = t;
  }
  if (!count && stuck < BLOCK) {
    sim_thread = stuck;
    fault("shuffle with thread %u, which does not take part", stuck ^ threads[stuck].mask);
  }
  for (unsigned i = 0; i < count; i++) threads[served[i]].state = READY;
  return count;
}

// Runs the matrix instruction that a wave waits at, if any. No lane can go further, so one that is elsewhere is missing.
static bool multiply_wave(unsigned first) {
  Thread *const lanes = threads + first, *const end = lanes + launch.wave, *leader = lanes;
  while (leader < end && leader->state != AT_MATRIX) leader++;
  if (leader == end) return false;
  for (Thread* lane = lanes; lane < end; lane++) {
    if (lane->state != AT_MATRIX || lane->site != leader->site) {
      sim_thread = leader - threads;
      fault("matrix instruction without thread %td", lane - threads);
    }
    lane->state = READY;
  }
  leader->operands.instruction(lanes);
  return true;
}

static void run_wave(unsigned first) {
  do {
    for (unsigned t = first; t < first + launch.wave; t++)
      if (threads[t].state == READY) sim_thread = t, sim_switch(&scheduler, &fibers[fiber = threads[t].fiber]);
  } while (exchange(first) || multiply_wave(first));
}

static void run_block() {
  block_epoch = ++epoch, started = 0;
  unsigned used = 0;
  while (started < BLOCK) {
    fiber = used++;
    prepare(fibers[fiber], stacks[fiber], STACK, work);
    sim_switch(&scheduler, &fibers[fiber]);
  }
  if (used == 1 && threads[BLOCK - 1].state == ENDED) return;
  for (;; epoch++) {
    for (unsigned first = 0; first < BLOCK; first += launch.wave) run_wave(first);
    for (sim_thread = 1; sim_thread < BLOCK; sim_thread++) {
      const Thread& self = threads[sim_thread];
      if (self.state != threads[0].state || (self.state == AT_BARRIER && self.site != threads[0].site))
        fault("divergent barrier: %s", self.state == ENDED         ? "it ended while thread 0 waits"
                                       : threads[0].state == ENDED ? "it waits for thread 0, which ended"
                                                                   : "thread 0 waits at another");
    }
    if (threads[0].state == ENDED) return;
    for (Thread& thread : threads) thread.state = READY;
  }
}

static void run_grid() {
  for (sim_block = 0; sim_block < sim_grid; sim_block++) run_block();
  sim_switch(&abandoned, &host);
}

constexpr int TRAPS[] = {SIGFPE, SIGSEGV, SIGBUS};
static struct sigaction handlers[NSIG];

static void trap(int signal, siginfo_t* info, void*) {
  if ((uintptr_t)__builtin_frame_address(0) - (uintptr_t)stacks >= sizeof stacks) {
    sigaction(signal, &handlers[signal], nullptr);  // Not ours: it recurs, and goes where it would have gone.
    return;
  }
  if (signal == SIGFPE) fault("integer division by 0, or of the least integer by -1");
  fault("invalid access at %p", info->si_addr);
}

// What went wrong, if anything did.
static const char* run(unsigned blocks) {
  struct sigaction action = {};
  action.sa_sigaction = trap, action.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (int signal : TRAPS) sigaction(signal, &action, &handlers[signal]);
  for (Thread& thread : threads) thread.state = ENDED;  // A fault leaves them as they were.
  sim_grid = blocks, epoch = 0, message[0] = 0;
  prepare(scheduler, stacks[BLOCK], STACK, run_grid);
  sim_switch(&host, &scheduler);
  for (int signal : TRAPS) sigaction(signal, &handlers[signal], nullptr);
  return message[0] ? message : nullptr;
}
