/* Kernels as a person would first write them. Each sets or updates its last argument. */
#include <math.h>

void distances(int n, int m, const double x[restrict n][m], double d[restrict n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < i; j++) {
      double sum = 0;
      for (int p = 0; p < m; p++) sum += (x[i][p] - x[j][p]) * (x[i][p] - x[j][p]);
      d[i][j] = sqrt(sum);
    }
}

void solve(int n, int m, const double l[restrict n][n], double x[restrict n][m]) {
  for (int i = 0; i < n; i++) {
    for (int p = 0; p < i; p++)
      for (int j = 0; j < m; j++) x[i][j] -= l[i][p] * x[p][j];
    for (int j = 0; j < m; j++) x[i][j] /= n + l[i][i];
  }
}

void diffuse(int steps, int n, double flow[restrict n][n], double u[restrict n][n]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        flow[i][j] = u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1] - 4 * u[i][j];
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) u[i][j] += 0.2 * flow[i][j];
  }
}

void attract(int n, const float at[restrict 2][n], float force[restrict 2][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float dx = at[0][j] - at[0][i], dy = at[1][j] - at[1][i];
      float pull = 1 / sqrtf(dx * dx + dy * dy + 1);
      force[0][i] += dx * pull;
      force[1][i] += dy * pull;
    }
}
