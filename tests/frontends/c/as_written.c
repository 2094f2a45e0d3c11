/* Each function that takes (n, x, y) is called twice, and compared with gcc's build. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CASE(name) void name(int n, const int *x, int *y)

CASE(goto_as_if_else) {
  for (int i = 0; i < n; i++) {
    switch (x[i] & 3) { case 0: goto a; case 1: goto b; }
    if (x[i] > 5) goto c;
  a: y[i] += 1;
    goto d;
  b: y[i] *= 2;
  c: d: y[i] -= x[i];
  }
}

CASE(goto_out_of_loops) {
  int found = -1;
  if (n < 2) goto done;
  int last = x[n - 1];
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < n; j++) {
      if (x[j] == i) goto next;
      if (x[i] + x[j] == 15) { found = i * 100 + j; goto out; }
      y[j]++;
    }
    y[i] += 50;
  next:;
  }
out:
  y[1] += last;
done:
  y[0] += found;
}

static int calls, history[3][4] = {{1}, [2] = {[1] = 7, 8}};
static int ticket(void) { static int next = 10; return next++; }
CASE(lasting) {
  history[calls++ % 3][n % 4] += ticket() + ticket();
  for (int i = 0; i < 12; i++) y[i] += history[i / 4][i % 4] * x[i];
}
CASE(lasting_in_other_rows) {
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < n / 2; j++) y[j] += ++((int *)history)[i * (n / 2) + j] + calls;
}

int scale = 3, *cursor;
static struct { int count; short sums[2]; } totals = {.sums = {4, 5}};
CASE(global_struct_and_pointer) {
  cursor = y + 1;
  for (int i = 1; i < n; i++) *cursor++ += scale * (totals.sums[i & 1] += x[i]) + totals.count++;
}

typedef struct { int x, y; } Point;
static Point plus(Point a, Point b) { a.x += b.x; return (Point){a.x, .y = a.y + b.y}; }
CASE(structs_by_value) {
  Point total = {0}, points[3] = {{1, 2}, 3, 4};
  for (int i = 0; i + 1 < n; i++) {
    Point here = {x[i], x[i + 1]};
    total = plus(total, x[i] & 1 ? here : points[i % 3]);
    points[i % 3] = here;
    y[i] = total.x - total.y + here.x;
  }
}

typedef struct { int size; int *cells; } Grid;
static int *cell(const Grid *grid, int i) { return grid->cells + i % grid->size; }
static void swap(Grid *a, Grid *b) { Grid t = *a; *a = *b; *b = t; }
CASE(structs_that_swap) {
  int spare[12];
  struct { Grid now, next; } both;
  memset(&both, 0, sizeof both);
  both.now = (Grid){n, y};
  both.next.size = n, both.next.cells = spare;
  for (int t = 0; t < 4; t++) {
    for (int i = 0; i < n; i++) both.next.cells[i] = *cell(&both.now, i + 1) + x[i];
    swap(&both.now, &both.next);
  }
}

struct Mixed { char tag; double weight; short parts[3]; } __attribute__((aligned(16)));
struct __attribute__((packed)) Tight { char a; int b; };
struct Loose { char a; int b __attribute__((aligned(8))); char c; };
CASE(layouts) {
  struct Mixed all[2] = {{'a', 0.5}, {.parts = {1, 2, 3}}}, one = all[n & 1];
  one.weight += x[0];
  y[0] = sizeof one + 100 * sizeof(struct Tight) + 10000 * sizeof(struct Loose);
  y[1] = ((short *)&one)[9] + one.tag + 2 * one.weight + ((char *)all)[0];
  for (Point *p = (Point *)(y + 2); p < (Point *)y + n / 2; p++) p->x += p->y;
}

CASE(punning) {
  for (int i = 0; i + 1 < n; i++) {
    union { float real; uint32_t bits; uint8_t bytes[4]; } u = {x[i] * 0.25f};
    float real = x[i];
    int unaligned;
    memcpy(&unaligned, (const char *)x + i, sizeof unaligned);
    u.bytes[1] ^= i;
    y[i] = u.bits ^ *(int *)&real ^ unaligned;
    ((unsigned char *)y)[i] += ((const short *)x)[i];
  }
}

static void widen(void *to, const void *from, int n) {
  for (int i = 0; i < n; i++) ((int64_t *)to)[i] = -((const int *)from)[i];
}
CASE(workspace_of_any_size) {
  char *memory = malloc(n * 10);
  short *narrow = (short *)(memory + n * 8);
  widen(memory, x, n);
  for (int i = 0; i < n; i++) narrow[i] = ((int64_t *)memory)[i] * 3;
  for (int i = 0; i < n; i++) y[i] += narrow[n - 1 - i] + memory[i];
  free(memory);
}

typedef struct { uint8_t *base; size_t used; } Arena;
static void *take(Arena *a, size_t bytes) { a->used += bytes; return a->base + a->used - bytes; }
CASE(arena) {
  int64_t memory[18];
  Arena a = {(uint8_t *)memory};
  double *halves = take(&a, n * sizeof *halves);
  short *copy = take(&a, n * sizeof copy[0]);
  for (int i = 0; i < n; i++) halves[i] = (copy[i] = x[i]) * 0.5;
  for (int i = 0; i < n; i++) y[i] += halves[i] * copy[n - 1 - i];
}

static uint8_t pool[96] __attribute__((aligned(8)));
static const struct { int16_t taps[18]; int32_t bias[2]; } weights = {
  .bias = {-0x00000005, +0x00000006},
  .taps = {1, -2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, -8, 9},
};
CASE(planned_workspace) {
  const uint8_t *constants = (const uint8_t *)&weights;
  void *padded = &pool[0], *sums = &pool[32], *again = &pool[28];
  for (int i = 0; i < 12; i++) y[i] += ((int *)pool)[2 * i];
  for (int i = 0; i < 14; i++) ((int16_t *)padded)[i] = 1 <= i && i < 13 ? x[i - 1] : 0;
  for (int i = 0; i < 12; i++) {
    ((int32_t *)sums)[i] = ((const int32_t *)&constants[36])[i % 2];
    for (int k = 0; k < 3; k++)
      ((int32_t *)sums)[i] += ((int16_t *)padded)[i + k] * ((const int16_t *)constants)[k + i];
  }
  for (int i = 0; i < 12; i++) y[i] += ((int32_t *)sums)[i];
  for (int i = 0; i < 7; i++) ((int16_t *)again)[i] = x[i];
  for (int i = 0; i < 6; i++) ((int8_t *)pool)[60 + i] += ((int16_t *)again)[i];
}

static int first(const char *name) { return name[0]; }
CASE(strings) {
  char digits[] = "0123\x41\n";
  for (int i = 0; i < n; i++) y[i] = digits[x[i] % sizeof digits] + first(__func__);
}
