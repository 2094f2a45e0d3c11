/* Functions of the kinds that libraries in C have. Each sets its last argument. */
#include <math.h>
#include <stdint.h>

/* Strides that only the call knows. */
void strided(int n, const float *x, int x_step, const float *y, int y_step, float *restrict out) {
  for (int i = 0; i < n; i++) out[i] = 2 * x[i * x_step] + y[i * y_step];
}

/* Rows that are looked up. */
void bags(int count, int size, int width, const int *restrict rows, const float *restrict table,
          float *restrict out) {
  for (int i = 0; i < count; i++) {
    for (int j = 0; j < width; j++) out[i * width + j] = 0;
    for (int k = 0; k < size; k++)
      for (int j = 0; j < width; j++) out[i * width + j] += table[rows[i * size + k] * width + j];
  }
}

/* Conditional updates. */
void huber(int n, const float *x, const float *y, float *restrict out) {
  for (int i = 0; i < n; i++) {
    float gap = x[i] - y[i];
    if (gap > 0.25f) out[i] = gap - 0.125f;
    else if (gap < -0.25f) out[i] = -gap - 0.125f;
    else out[i] = 2 * gap * gap;
  }
}

/* A value that is carried to the next iteration. */
void slopes(int n, const float *x, const float *y, float *restrict out) {
  float last = 0;
  for (int i = 0; i < n; i++) {
    float next = x[i] * y[i];
    out[i] = next - last;
    last = next;
  }
}

/* A running maximum, and sums. */
void softmax(int rows, int width, const float *x, float *restrict out) {
  for (int i = 0; i < rows; i++, x += width, out += width) {
    float most = x[0], sum = 0;
    for (int j = 1; j < width; j++)
      if (x[j] > most) most = x[j];
    for (int j = 0; j < width; j++) sum += out[j] = expf(x[j] - most);
    for (int j = 0; j < width; j++) out[j] /= sum;
  }
}

/* Windows with padding. */
void patches(int planes, int side, int size, const float *x, float *restrict out) {
  for (int p = 0; p < planes * size * size; p++)
    for (int i = 0; i < side; i++)
      for (int j = 0; j < side; j++) {
        int row = i + p / size % size - size / 2, column = j + p % size - size / 2;
        int outside = row < 0 || row >= side || column < 0 || column >= side;
        out[(p * side + i) * side + j] =
            outside ? 0 : x[(p / size / size * side + row) * side + column];
      }
}

/* A layer's weights, which are read once. */
void project(int rows, int n, const float *w, const float *x, float *restrict out) {
  for (int i = 0; i < rows; i++) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += w[i * n + j] * x[j];
    out[i] = sum;
  }
}

/* The same in bytes, with a scale for each group. */
void grouped(int rows, int n, int size, const int8_t *w, const int8_t *x, const float *scales,
             float *restrict out) {
  for (int i = 0; i < rows; i++) {
    float sum = 0;
    for (int start = 0; start + size <= n; start += size) {
      int32_t dot = 0;
      for (int k = 0; k < size; k++) dot += w[i * n + start + k] * x[start + k];
      sum += dot * scales[(i * n + start) / size];
    }
    out[i] = sum;
  }
}
