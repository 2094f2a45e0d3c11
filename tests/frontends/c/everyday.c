/* Loops that are slow unless their checks, tests or strides are dealt with. */
#define CASE(name) void name(int n, int s, const int *at, const float *x, float *y)

CASE(looked_up_rows) {
  for (int i = 0; i < s; i++)
    for (int j = 0; j < n; j++) y[j] += x[at[i] * n + j] - x[at[i] + n - 1 - j];
}
CASE(strided) {
  float sum = 0;
  for (int i = 0; i < n; i++) sum += x[i * s] * y[i * s];
  for (int i = 0; i < n; i++) y[i * s] = x[i * s] + sum;
}
CASE(running_best) {
  float most = x[0], least = 3;
  for (int i = 0; i < n; i++) if (x[i] > most) most = x[i];
  for (int i = 0; i < n; i++) if (x[i] < least) least = x[i];
  y[0] = most, y[1] = least;
}
CASE(every_branch_stores) {
  for (int i = 0; i < n; i++) {
    if (x[i] < 0) y[i] += x[i];
    else if (y[i] > 1) y[i] = 7;
    else y[i] *= 2;
  }
}
static float pixel(const float *image, int size, int row, int column) {
  if (row < 0 || column < 0 || row >= 3 || column >= size) return 0;
  return image[row * size + column];
}
CASE(padded_windows) {
  for (int c = 0; c < s * s; c++)
    for (int w = 0; w < n; w++) y[c * n + w] = pixel(x, n - 2, c / s - 1, w + c % s - 2);
}
CASE(one_array_or_two) {
  for (int i = 0; i < n; i++)
    for (int v = 0; v < (i < s ? 2 : 1); v++) y[i] += v == 0 ? x[i] : at[i];
}
CASE(jumps_choose_the_store) {
  static const float weights[4] = {1, 2, 3, 4};
  for (int i = 0; i < n; i++) {
    if (x[i] > 2) goto high;
    if (x[i] < -2) goto done;
    y[i] += x[i];
    goto done;
  high:
    y[i] = i < 4 ? weights[i] : 5;
  done:;
  }
  for (int i = 0; i < n; i++) {
    if (x[i] > 0) goto positive;
    y[i] -= x[i + 1];
    goto next;
  positive:
    y[i] *= x[i + 1];
  next:;
  }
}
CASE(unrolled_by_hand) {
  for (int i = 0; i < n; i += 5) {
    y[i] = y[i + 1] + x[2 * i];
    y[i + 1] = y[i + 2] + x[2 * i + 2];
    y[i + 2] = y[i + 3] + x[2 * i + 4];
    y[i + 3] = y[i + 4] + x[2 * i + 6];
    y[i + 4] = y[i + 5] + x[2 * i + 8];
  }
  for (int i = 0; i < n; i += 2) y[i] += x[i], y[i + 1] += x[i];
}
CASE(statements_in_the_other_order) {
  float t[1500] = {0};
  for (int i = 1; i < 9 * n; i++) {
    y[i] = t[i - 1] + x[i];
    t[i] = y[i + 1] * x[i];
  }
}
CASE(whole_array_and_groups) {
  for (int i = 0; i < n; i++) y[i] += 1;
  for (int g = 0; g < n / s; g++)
    for (int k = 0; k < s; k++) y[g * s + k] *= x[(g * s + k) / s];
}
CASE(a_flag_guards_the_read) {
  for (int i = 0; i < n; i++) {
    int outside = i < s || i >= n - 1;
    y[i] = outside ? 0 : x[i - s];
  }
}
