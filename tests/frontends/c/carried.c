/* Loops whose iterations depend on each other, or on what memory holds. `at` starts with a stride. */
#include <math.h>
#define CASE(name) void name(int n, const int *at, const float *x, float *y, float *z)

CASE(best_and_place) {
  float best = -9; int place = -1;
  for (int i = 0; i < n; i++) {
    float size = fabsf(x[i]) + y[i];
    if (size > best) { best = size; place = i; }
  }
  z[0] = best, z[1] = place;
}
CASE(both_extremes_backwards) {
  float low = 0, high = 0; int changes = 0;
  for (int i = n - 1; i >= 0; i--)
    if (x[i] < low) { low = x[i]; z[changes++] = i; }
    else if (x[i] > high) { high = x[i]; z[changes++] = -i; }
}
CASE(best_of_a_looked_up_row) {
  float best = -99;
  for (int i = 0; i < n; i++) if (x[at[1] + i] >= best) { best = x[at[1] + i]; z[0] = i; }
}
CASE(first_match) {
  float kept[400];
  for (int i = 0; i < 400; i++) kept[i] = i == n ? 99 : x[i];
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < 400; i++) if (kept[i] > 90) { z[round] = i; break; }
}
CASE(reads_ahead) {
  for (int i = 0; i < n; i++) { y[i] = x[i] + z[i]; z[i] = y[i] * y[i + 1]; }
}
CASE(reads_behind) {
  for (int i = 1; i < n; i++) { y[i] = z[i - 1] + x[i]; z[i] = z[i + 1] - x[i]; }
}
CASE(writes_twice) {
  for (int i = n; i > 0; i--) { y[i] = x[i] + z[i]; z[i] += x[i]; y[i - 1] = z[i] + y[i - 1]; }
}
CASE(passes_scalars_on) {
  float last = 1, older = 2, sum = 0;
  for (int i = 0; i < n; i++) { y[i] = last * older; older = last; last = z[i] + x[i]; z[i] = y[i]; sum += last; }
  z[n] = last + older + sum;
}
CASE(second_order) {
  for (int i = 2; i < n; i++) y[i] = x[i] + y[i - 1] - y[i - 2];
}
CASE(crossing) {
  for (int i = 0; i < n; i++) y[i] = y[n - i] + x[i];
}
CASE(two_halves) {
  for (int i = 0; i < n; i++) if (i + 1 < n / 3) y[i] += x[i]; else z[i] -= x[i];
  for (int i = 0; i < n; i++) if (i >= 70) y[i] *= 2; else z[i] += 1;
}
CASE(clamped_edges) {
  for (int i = 0; i < n; i++) {
    float sum = 0;
    for (int tap = -2; tap <= 1; tap++) {
      int j = i + tap;
      if (j < 0) j = 0;
      if (j >= n) j = n - 1;
      sum += x[j] * tap;
    }
    y[i] = sum;
  }
}
CASE(some_paths_store) {
  for (int i = 0; i < n; i++) {
    if (x[i] > y[i]) z[i] += 1;
    else if (z[i] > 0) { if (x[i] < 3) z[i] = y[i]; }
    y[i] = z[i];
  }
  for (int i = 0; i < n; i++) if (x[i] > 20) { y[i] = 0; z[i] = i; }
}
CASE(lowest_or_highest) {
  float low = x[0], high = x[0];
  for (int i = 1; i < n; i++) if (x[i] < low) low = x[i]; else if (x[i] > high) high = x[i];
  z[0] = low, z[1] = high;
}
CASE(looks_up) {
  float sum = 0;
  for (int i = 0; i < n; i++) y[i] += 2 * x[at[i] + 1];
  for (int i = 0; i < n; i++) sum += y[i] * x[at[i]];
  z[0] = sum;
}
CASE(scatters_with_repeats) {
  for (int i = 0; i < n; i++) z[at[i]] = x[i] * y[i] + x[at[i]];
}
CASE(stride_from_memory) {
  int step = at[0], k = 0;
  for (int i = 0; i < n; i++) y[i * step] += x[i];
  for (int i = 0; i < n; i++) { z[i] = y[k]; k += step; }
  z[n] = k;
}
CASE(counts_across_loops) {
  int k = 3;
  for (int row = 0; row < 3; row++) {
    for (int i = 0; i < n; i++) y[k++] = x[i];
    for (int i = 5; i < n; i++) { y[k] = row; k++; }
    k += 2;
  }
  z[0] = k;
}
CASE(counts_unevenly) {
  int k = 0; unsigned char wraps = 0;
  for (int row = 0; row < 4; row++) {
    for (int i = 0; i < row * n / 3; i++) y[k++] = x[i];
    for (int i = 0; i < n; i++) z[wraps++] += row;
  }
}
CASE(sum_unrolled_by_hand) {
  float sum = 0;
  for (int i = 0; i < n; i += 3) sum = sum + x[i] * y[i] + x[i + 1] * y[i + 1] + x[i + 2] * y[i + 2];
  z[0] = sum;
}
