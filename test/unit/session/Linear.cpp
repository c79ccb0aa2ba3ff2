//===- Linear.cpp - A linear classifier, trained by arithmetic ------------===//

#include "test/unit/session/Linear.h"

#include <algorithm>
#include <cmath>
#include <random>

using namespace demi::test;

Rows::Rows(int64_t count, unsigned seed) : count(count) {
  std::mt19937 random(seed);
  for (int64_t i = 0; i < 4 * count; ++i)
    x.push_back(random() % 4);
  for (int64_t i = 0; i < count; ++i)
    labels.push_back(random() % 3);
}

std::vector<double> Linear::logits(const Rows &rows) const {
  std::vector<double> all;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int c = 0; c < 3; ++c) {
      all.push_back(b[c]);
      for (int k = 0; k < 4; ++k)
        all.back() += rows.x[4 * row + k] * w[3 * k + c];
    }
  }
  return all;
}

Linear::Findings Linear::examine(const std::vector<Rows> &batches) const {
  double count = 0;
  for (const Rows &rows : batches)
    count += rows.count;
  Findings found;
  for (const Rows &rows : batches) {
    std::vector<double> all = logits(rows);
    for (int64_t row = 0; row < rows.count; ++row) {
      const double *z = &all[3 * row];
      int64_t label = rows.labels[row];
      double sum = std::exp(z[0]) + std::exp(z[1]) + std::exp(z[2]);
      found.loss += (std::log(sum) - z[label]) / count;
      found.correct += std::max_element(z, z + 3) - z == label;
      for (int c = 0; c < 3; ++c) {
        double error = (std::exp(z[c]) / sum - (c == label)) / count;
        found.b[c] += error;
        for (int k = 0; k < 4; ++k)
          found.w[3 * k + c] += rows.x[4 * row + k] * error;
      }
    }
  }
  return found;
}

double Linear::step(const std::vector<Rows> &batches, double rate) {
  Findings found = examine(batches);
  for (size_t i = 0; i < w.size(); ++i)
    w[i] -= rate * found.w[i];
  for (size_t i = 0; i < b.size(); ++i)
    b[i] -= rate * found.b[i];
  return found.loss;
}
