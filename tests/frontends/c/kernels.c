/* Each takes two sizes of at most 9 and four arrays of 400 elements. Those whose names start with
   `counted_` must come out as counted loops with no checks. */
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ARGUMENTS int n, int m, double *a, double *b, float *f, int *x
#define MIN(p, q) ((p) < (q) ? (p) : (q))
#define NEGATED(v) -v
#define SINGLE(v) v##f
#define SWAP(p, q) do { double kept = p; p = q; q = kept; } while (0)

typedef double real;
enum { TILE = 4, HALO, WIDE = TILE + HALO };
static const int taps = 3;
static const real weights[][3] = {{1, 2, 1}, {2, 4}, 1, 2, 1};

static inline real square(real v) { return v * v; }
static int clamp(int v, int low, int high) {
  if (v < low) return low;
  if (v > high) return high;
  return v;
}
static int first_above(const real *v, int count, real limit) {
  for (int i = 0; i < count; i++)
    for (int j = 0; j < 2; j++)
      if (v[2 * i + j] > limit) return 2 * i + j;
  return -1;
}
static void accumulate(real *total, int count, const real *v) {
  while (count > 0) { *total += *v++; count--; }
}
static void transpose(int rows, int cols, real to[cols][rows], real from[rows][cols]) {
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < cols; j++) to[j][i] = from[i][j];
}

void counted_steps(ARGUMENTS) {
  for (int i = 1; i <= 3 * n; i += 3) a[i] = i;
  for (long i = 20 + n; i > m; i -= 2) b[i] += b[i - 1];
  for (int i = 0; i < 40; i += m) f[i] = 1;
  for (int i = 0, j = n - 1; i < j; i++, j--) x[i] = x[j] + j;
}

void counted_unsigned(ARGUMENTS) {
  for (unsigned i = n; i-- > 0;) a[i] = a[i + 1] + i;
  for (size_t i = 0; i != (size_t)m; ++i) b[i] = i * 0.5;
  for (unsigned char c = 0; c < 200; c += 7) x[c] = c;
  for (unsigned i = n; i >= 1; i--) f[i - 1] = i - 5;
}

void counted_triangles(ARGUMENTS) {
  int i, j;
  for (i = n - 1; i >= 0; i--)
    for (j = i + 1; j < n; j++) a[i * n + j] -= a[j * n + i] * b[i * n + i];
  x[0] = i;
}

void counted_tiles(ARGUMENTS) {
  for (int ii = 0; ii < n; ii += TILE)
    for (int jj = 0; jj < m; jj += TILE) {
      int stop = jj + TILE;
      if (stop > m) stop = m;
      for (int i = ii; i < MIN(ii + TILE, n); i++)
        for (int j = jj; j < stop && j < WIDE; j++) b[j * n + i] = a[i * m + j];
    }
}

void counted_padded_stencil(ARGUMENTS) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      real sum = 0;
      for (int p = 0; p < taps; p++) {
        int row = i + p - 1;
        if (row < 0 || row >= n) continue;
        for (int q = 0; q < taps; q++)
          sum += weights[p][q] * (j + q >= 1 && j + q <= m ? a[row * m + j + q - 1] : 0);
      }
      b[i * m + j] = sum;
    }
}

void counted_pointers(ARGUMENTS) {
  for (int i = 0; i < n; i++) {
    const real *row = a + i * m;
    real total = 0;
    accumulate(&total, m, row);
    *b++ = square(total);
  }
  for (float *p = f, *end = f + m; p < end; p++) *p = end - p;
}

void counted_views(ARGUMENTS) {
  real (*cube)[m][3] = (real (*)[m][3])a;
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) cube[i][j][j % 3] += 1;
  transpose(n, m, (void *)b, (void *)a);
}

void counted_local_arrays(ARGUMENTS) {
  int count = n + 1;
  real sums[count], small[2][4] = {{1}, {2, 3}};
  real *heap = calloc(m, sizeof *heap);
  if (!heap) return;
  memset(sums, 0, sizeof sums);
  for (int i = 0; i < n; i++) sums[i + 1] = sums[i] + a[i] + small[i & 1][i / 3 % 4];
  for (int j = 1; j < m; j++) heap[j] = heap[j - 1] + sums[n];
  memcpy(b + 2, heap, m * sizeof(real));
  free(heap);
  x[0] = sizeof small / sizeof small[0] + sizeof(n < m) + sizeof(short);
}

void counted_clamped(ARGUMENTS) {
  assert(n > 0 && "there is an edge to repeat");
  for (int i = 0; i < n; i++) f[i] = a[i == 0 ? n - 1 : i - 1] + a[(i + 1) % n];
  for (int i = -2; i < n + 2; i++) b[i + 2] = a[clamp(i, 0, n - 1)];
}

void counted_extremes(ARGUMENTS) {
  real best = -INFINITY, least = a[0];
  int top = INT_MIN;
  a[3] = NAN;
  for (int i = 0; i < n * m; i++) {
    best = a[i] > best ? a[i] : best;
    least = fmin(least, a[i]);
    if (x[i] > top) top = x[i];
  }
  b[0] = best, b[1] = least, b[2] = top;
}

void counted_conversions(ARGUMENTS) {
  for (int i = 0; i < 30; i++) {
    int8_t narrow = x[i] * 77;
    uint16_t wide = narrow;
    bool odd = a[i];
    b[i] = narrow + wide * 2 + odd + (narrow < 3u) + (int)(a[i] * 2.75) + (i - 9) / 4 + (i - 9) % 4;
    f[i] = f[i] / 3 + 0.1 + SINGLE(0.1) * NEGATED(-1) + 1.f + 'a' + 010 + 0x1p-2;
    f[i] += b[i] / 7;
    x[i] = (x[i] >> 1) + (1u << i >> 3) + (~x[i] ^ 5) + !x[i] + (-1 < 1ul) + 0xffffffff / 2;
    x[i + 30] ^= (uint64_t)x[i] * 0x9E3779B97F4A7C15ULL >> 40;
  }
}

void counted_maths(ARGUMENTS) {
  for (int i = 0; i < 30; i++) {
    real v = a[i] / 2, size = fabs(v) + 0.5;
    b[i] = sqrt(size) + exp(v) + log(size) + pow(size, v) + pow(v, 2) + sin(v) * cos(v) + tanh(v) +
           floor(v) + ceil(v) + round(v) + lround(v) + rint(v) + fmod(v, 0.75) + fmax(v, 1) + erf(v) +
           tan(v) + atan2(v, size) + hypot(v, 3) + log10(size) + abs(x[i]) + M_PI + !!isnan(v);
    f[i] = sqrtf(fabsf(f[i])) + cbrtf(f[i]);
  }
}

void gathered(ARGUMENTS) {
  for (int i = 0; i < n; i++)
    for (int k = abs(x[i]); k < abs(x[i]) + abs(x[i + 1]); k++) b[abs(x[k])] += a[k * m + i];
}

void sorted(ARGUMENTS) {
  for (int i = 1; i < n * m; i++)
    for (int j = i; j > 0 && a[j - 1] > a[j]; j--) SWAP(a[j], a[j - 1]);
}

void compacted(ARGUMENTS) {
  int kept = 0, i = 0;
  do {
    if (a[i] <= 0) continue;
    b[kept++] = a[i];
    if (kept == m) break;
  } while (++i < 50);
  x[0] = kept, x[1] = i, x[2] = first_above(a, n, 2);
  while (n--) f[n] = n > 3 && x[3]++ > 0 ? x[4]-- : (x[5] = x[6] = n);
}

void halved(ARGUMENTS) {
  for (int span = 64; span; span >>= 1)
    for (int i = 0; i < span; i++) a[i] += a[i + span];
  for (unsigned i = n - 1; i < (unsigned)n; i--) b[i] = b[i + 1] * 2;
}

void switched(ARGUMENTS) {
  for (int i = 0; i < n * m; i++) {
    switch (x[i]++ % 5) {
      case -1:
      case 0: a[i] += 1; /* falls through */
      default: a[i] *= 2; break;
      case 1: {
        if (b[i] > 0) break;
        for (int k = 0;; k++)
          if (++a[i] > 2 || k == 3) break;
      }
      case 1 + 1:
        switch (i & 1) { case 0: continue; }
        a[i] -= 7;
        break;
      case -3: if (i > 40) return;
    }
    b[i] = a[i];
  }
}

void moved(ARGUMENTS) {
  uint_fast16_t wide = UINT64_C(1) << 40;
  int_least8_t narrow = 100 + n * INT32_C(9);
  x[9] = (wide >> 38) + narrow + (UINT32_C(0) - 1 > 0);
  memmove(a + 2, a, n * sizeof *a);
  memmove(b, b + 1, m * sizeof *b);
  for (int i = 0; i < n; i++) f[i] = ldexpf(f[i], x[i]) + llround(ldexp(a[i], -1));
}

void swapped(ARGUMENTS) {
  for (int t = 0; t < m; t++) {
    for (int i = 1; i < n; i++) b[i] = (a[i - 1] + a[i + 1]) / 2;
    double *old = a;
    a = b;
    b = old;
  }
  double last = a[1];
  f[0] = last;
}

void alternated(ARGUMENTS) {
  double spare[20] = {1, 2}, *p = a, *q = spare, *r;
  for (int t = 0; t < n; t++, r = p, p = q, q = r) {
    const double *from = t % 2 ? a : b;
    *p++ += from[t];
    if (q[0] > 0) continue;
    q[1] -= *p;
  }
  b[20] = *p + *q + spare[1];
}
