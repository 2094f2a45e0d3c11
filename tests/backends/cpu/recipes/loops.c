/* Loops of the kinds that people write. Each takes sizes, and then arrays of those sizes. */
#include <math.h>

void product_through_a_scalar(int n, int m, double a[n][m], double b[n][m], double c[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double sum = 0;
      for (int p = 0; p < m; p++) sum += a[i][p] * b[j][p];
      c[i][j] = 0.5 * c[i][j] + sum;
    }
}

void pair_distances(int n, int m, float x[n][m], float d[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = i + 2; j < n; j++) {
      d[i][j] = 0;
      for (int p = 0; p < m; p++) d[i][j] += (x[i][p] - x[j][p]) * (x[i][p] - x[j][p]);
    }
}

void solve_many(int n, int m, double l[n][n], double x[n][m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      for (int p = 0; p < i; p++) x[i][j] -= l[i][p] * x[p][j];
      x[i][j] /= 2 + l[i][i];
    }
}

void solve_transposed(int n, double u[n][n], double x[n]) {
  for (int i = 0; i < n; i++) {
    for (int p = 0; p < i; p++) x[i] -= u[p][i] * x[p];
    x[i] /= 2 + u[i][i];
  }
}

void eliminate(int n, double a[n][n]) {
  for (int p = 0; p < n; p++)
    for (int i = p + 1; i < n; i++) {
      double factor = a[i][p] / (2 + a[p][p]);
      for (int j = p + 1; j < n; j++) a[i][j] -= factor * a[p][j];
    }
}

void cheapest_splits(int n, int cost[n][n], int weight[n]) {
  for (int i = n - 2; i >= 0; i--)
    for (int j = i + 1; j < n; j++) {
      for (int p = i; p < j; p++) {
        int both = cost[i][p] + cost[p + 1][j];
        cost[i][j] = both < cost[i][j] ? both : cost[i][j];
      }
      cost[i][j] += weight[j] & 1;
    }
}

void widest_paths(int n, int width[n][n]) {
  for (int via = 0; via < n; via++)
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++) {
        int through = width[i][via] < width[via][j] ? width[i][via] : width[via][j];
        if (through > width[i][j]) width[i][j] = through;
      }
}

void wave(int steps, int n, int m, float h[n][m], float v[n][m]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 2; i < n - 1; i++)
      for (int j = 1; j < m - 1; j++) {
        float around = h[i - 2][j] + h[i + 1][j] + h[i][j - 1] + h[i][j + 1];
        v[i][j] += 0.1f * (around - 4 * h[i][j]);
      }
    for (int i = 0; i < n; i++)
      for (int j = 0; j < m; j++) h[i][j] += v[i][j];
  }
}

void relax_in_place(int steps, int n, int m, double g[n][m]) {
  for (int t = 0; t < steps; t++)
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < m - 1; j++)
        g[i][j] = (g[i - 1][j + 1] + g[i][j - 1] + g[i][j + 1] + g[i + 1][j]) / 4.5;
}

void edit_distance(int n, int m, int a[n], int b[m], int d[n][m]) {
  for (int i = 1; i < n; i++)
    for (int j = 1; j < m; j++) {
      int gap = (d[i - 1][j] < d[i][j - 1] ? d[i - 1][j] : d[i][j - 1]) + 1;
      int swap = d[i - 1][j - 1] + (a[i] != b[j]);
      d[i][j] = swap < gap ? swap : gap;
    }
}

void smooth_rows_then_columns(int n, int m, float x[n][m], float y[n][m]) {
  for (int i = 0; i < n; i++) {
    float state = 0;
    for (int j = 0; j < m; j++) y[i][j] = state = 0.5f * state + x[i][j];
  }
  for (int j = 0; j < m; j++) {
    float state = 1;
    for (int i = n - 1; i >= 0; i--) x[i][j] = state = 0.25f * state + y[i][j];
  }
}

void attract(int n, float x[n], float y[n], float fx[n], float fy[n]) {
  for (int i = 0; i < n; i++) {
    float ax = 0, ay = 0;
    for (int j = 0; j < n; j++) {
      float dx = x[j] - x[i], dy = y[j] - y[i];
      float pull = 1 / sqrtf(dx * dx + dy * dy + 1);
      ax += dx * pull;
      ay += dy * pull;
    }
    fx[i] = ax;
    fy[i] = ay;
  }
}

void softmax_rows(int n, int m, float x[n][m]) {
  for (int i = 0; i < n; i++) {
    float top = -1e30f, total = 0;
    for (int j = 0; j < m; j++) top = fmaxf(top, x[i][j]);
    for (int j = 0; j < m; j++) total += x[i][j] = expf(x[i][j] - top);
    for (int j = 0; j < m; j++) x[i][j] /= total;
  }
}

void blur(int n, int m, float image[n][m], float weights[3][5], float out[n][m]) {
  for (int i = 1; i < n - 1; i++)
    for (int j = 2; j < m - 2; j++) {
      float sum = 0;
      for (int p = -1; p <= 1; p++)
        for (int q = -2; q <= 2; q++) sum += image[i + p][j + q] * weights[p + 1][q + 2];
      out[i][j] = sum > 0 ? sum : 0;
    }
}

void filter(int n, float x[n], float taps[16], float y[n]) {
  for (int i = 15; i < n; i++) {
    y[i] = 0;
    for (int p = 0; p < 16; p++) y[i] += taps[p] * x[i - p];
  }
}

void scratch_row(int n, int m, double x[n][m], double w[m][m], double row[m]) {
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < m; j++) {
      row[j] = 1;
      for (int p = 0; p < m; p++) row[j] += x[i][p] * w[j][p];
    }
    for (int j = 0; j < m; j++) x[i][j] = row[j];
  }
}

void both_ways(int n, int m, double a[n][m], double u[n], double v[m], double rows[n], double columns[m]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) rows[i] += a[i][j] * v[j];
  for (int j = 0; j < m; j++)
    for (int i = 0; i < n; i++) columns[j] += a[i][j] * u[i];
}

void column_major(int n, int m, float a[n][m], float b[n][m], float c[n][m]) {
  for (int j = 0; j < m; j++)
    for (int i = 0; i < n; i++) {
      float mean = (a[i][j] + b[i][j]) / 2;
      c[i][j] = mean * mean;
      if (mean > 0) b[i][j] = mean;
    }
}

void moments(int n, double x[n], double out[3]) {
  double sum = 0, squares = 0;
  int positive = 0;
  for (int i = 0; i < n; i++) {
    double shifted = x[i] - 0.25;
    sum += shifted;
    squares += shifted * shifted;
    if (x[i] > 0) positive++;
  }
  out[0] = sum, out[1] = squares, out[2] = positive;
}

void histogram(int n, int values[n], int bins[8], int running[n]) {
  for (int i = 1; i < n; i++) {
    bins[values[i] & 7]++;
    running[i] = running[i - 1] + values[i];
  }
}

void transpose(int n, int m, float a[n][m], float b[m][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) b[j][i] = a[i][j];
}
