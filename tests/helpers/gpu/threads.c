/* Runs a kernel's blocks one after another, with a coroutine for each thread.

   A warp runs for as long as it can before the next one starts, and each lane until it has to
   wait. So a missing barrier shows as a wrong result, in one direction or the other. */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST = 1024, STACK = 1 << 17, SHARED = 228 << 10, MARGIN = 1024, POISON = 0xFF };
enum state { READY, AT_BARRIER, AT_WARP_SYNC, AT_SHUFFLE, DONE };
enum fault { NONE, DEADLOCK, LEFT_EARLY, NOT_IN_MASK, PAST_SHARED };

static struct thread {
  jmp_buf place;
  enum state state;
  uint32_t mask, sent, got, source;
} threads[MOST];

static jmp_buf scheduler;
static int made, current, count, fault, backwards;
static uint32_t grid[3], block[3], at[3];
static void (*kernel)(void **);
static void **arguments;
_Alignas(16) unsigned char shared[SHARED + MARGIN];

static void pause_as(enum state state, uint32_t mask) {
  if (mask && !(mask >> current % 32 & 1)) fault = NOT_IN_MASK;
  threads[current].state = state;
  threads[current].mask = mask;
  if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

static void live(void) {
  for (;;) {
    pause_as(DONE, 0);
    kernel(arguments);
  }
}

static void make_thread(void) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
  makecontext(&context, live, 0);
  current = made++;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(int number) {
  current = number;
  if (!_setjmp(scheduler)) _longjmp(threads[number].place, 1);
}

/* As on the card, nobody waits for a thread that has returned. Only a failure may make one. */
static void note_absence(void) {
  int32_t *status = *(int32_t **)arguments[0];
  if (!status || !*status) fault = LEFT_EARLY;
}

static int release_group(struct thread *warp, int lanes, struct thread *one) {
  enum state state = one->state;
  uint32_t mask = one->mask, absent = 0;
  for (int lane = 0; lane < 32; lane++) {
    if (!(mask >> lane & 1)) continue;
    if (lane >= lanes || warp[lane].state == DONE) absent |= 1u << lane;
    else if (warp[lane].state != state || warp[lane].mask != mask) return 0;
  }
  if (absent) note_absence();
  for (int lane = 0; lane < lanes; lane++) {
    if (!((mask & ~absent) >> lane & 1)) continue;
    uint32_t source = warp[lane].source;
    warp[lane].got = (mask & ~absent) >> source & 1 ? warp[source].sent : 0xFFFFFFFF;
    warp[lane].state = READY;
  }
  return 1;
}

static void run_warp(int first) {
  int lanes = count - first < 32 ? count - first : 32;
  struct thread *warp = threads + first;
  for (int moved = 1; moved;) {
    moved = 0;
    for (int step = 0; step < lanes; step++) {
      int lane = backwards ? lanes - 1 - step : step;
      if (warp[lane].state == READY) resume(first + lane);
    }
    for (struct thread *one = warp; one < warp + lanes; one++)
      if (one->state == AT_WARP_SYNC || one->state == AT_SHUFFLE)
        moved |= release_group(warp, lanes, one);
  }
}

static void run_block(void) {
  int warps = (count + 31) / 32;
  for (int n = 0; n < count; n++) threads[n].state = READY;
  for (;;) {
    int waiting = 0, done = 0;
    for (int n = 0; n < warps; n++) run_warp(32 * (backwards ? warps - 1 - n : n));
    for (int n = 0; n < count; n++) {
      waiting += threads[n].state == AT_BARRIER;
      done += threads[n].state == DONE;
    }
    if (done == count) return;
    if (waiting + done < count) { /* these coroutines can't be used again */
      fault = DEADLOCK, made = 0;
      return;
    }
    if (done) note_absence();
    for (int n = 0; n < count; n++)
      if (threads[n].state == AT_BARRIER) threads[n].state = READY;
  }
}

int launch(void (*code)(void **), void **given, const uint32_t *sizes, int bytes, int reversed) {
  memcpy(grid, sizes, sizeof grid);
  memcpy(block, sizes + 3, sizeof block);
  kernel = code, arguments = given, backwards = reversed, fault = NONE;
  count = block[0] * block[1] * block[2];
  while (made < count) make_thread();
  uint64_t blocks = (uint64_t)grid[0] * grid[1] * grid[2];
  for (uint64_t step = 0; step < blocks && !fault; step++) {
    uint64_t n = backwards ? blocks - 1 - step : step;
    at[0] = n % grid[0], at[1] = n / grid[0] % grid[1], at[2] = n / grid[0] / grid[1];
    memset(shared, POISON, bytes + MARGIN);
    run_block();
    for (int past = 0; past < MARGIN; past++)
      if (shared[bytes + past] != POISON) fault = PAST_SHARED;
  }
  return fault;
}

#define REGISTER(name, value) uint32_t read_ptx_sreg_##name(void) { return value; }
REGISTER(tid_x, current % block[0])
REGISTER(tid_y, current / block[0] % block[1])
REGISTER(tid_z, current / block[0] / block[1])
REGISTER(laneid, current % 32)
REGISTER(ctaid_x, at[0])
REGISTER(ctaid_y, at[1])
REGISTER(ctaid_z, at[2])
REGISTER(nctaid_x, grid[0])
REGISTER(nctaid_y, grid[1])
REGISTER(nctaid_z, grid[2])

void barrier_cta_sync_aligned_all(uint32_t number) { pause_as(AT_BARRIER, 0); }
void bar_warp_sync(uint32_t mask) { pause_as(AT_WARP_SYNC, mask); }

static float from_16_bits(uint16_t bits, int is_bfloat) {
  int width = is_bfloat ? 7 : 10, top = is_bfloat ? 255 : 31;
  int exponent = bits >> width & top, fraction = bits & ((1 << width) - 1);
  float size = exponent == top ? (fraction ? NAN : INFINITY)
               : exponent      ? ldexpf(fraction + (1 << width), exponent - top / 2 - width)
                               : ldexpf(fraction, 1 - top / 2 - width);
  return bits >> 15 ? -size : size;
}

/* mma.m16n8k16, by the PTX ISA's section "Matrix Fragments for mma.m16n8k16 with floating point
   type". The halves are a0 to a7, and then b0 to b3. */
void mma(const uint16_t *halves, float *c, int is_bfloat) {
  static float a[MOST / 32][16][16], b[MOST / 32][16][8];
  int warp = current / 32, group = current % 32 >> 2, member = current % 4;
  for (int i = 0; i < 8; i++) {
    int row = (i < 2 || (4 <= i && i < 6)) ? group : group + 8;
    a[warp][row][member * 2 + (i & 1) + (i < 4 ? 0 : 8)] = from_16_bits(halves[i], is_bfloat);
  }
  for (int i = 0; i < 4; i++)
    b[warp][member * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = from_16_bits(halves[8 + i], is_bfloat);
  pause_as(AT_WARP_SYNC, -1);
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 16; k++)
      c[i] += a[warp][i < 2 ? group : group + 8][k] * b[warp][k][member * 2 + (i & 1)];
  pause_as(AT_WARP_SYNC, -1);
}

uint32_t shfl_sync_bfly_i32(uint32_t mask, uint32_t value, uint32_t distance, uint32_t clamp) {
  threads[current].sent = value;
  threads[current].source = current % 32 ^ distance;
  pause_as(AT_SHUFFLE, mask);
  return threads[current].got;
}
