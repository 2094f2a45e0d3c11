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
