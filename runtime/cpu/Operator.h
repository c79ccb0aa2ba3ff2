//===- Operator.h - The code behind one launch ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CPU_OPERATOR_H
#define DEMI_RUNTIME_CPU_OPERATOR_H

#include "runtime/format/Program.h"

#include <cstddef>
#include <memory>
#include <string>

namespace demi::cpu {

class PackedWeights;

inline size_t roundToCacheLines(size_t bytes) {
  constexpr size_t cacheLine = 64;
  return (bytes + cacheLine - 1) / cacheLine * cacheLine;
}

/// An operation at fixed types and shapes. It keeps no address between runs, so
/// launches that differ only in their buffers' places share one.
class Operator {
public:
  virtual ~Operator() = default;

  /// `buffers` are the inputs, then the outputs. `workspace` is aligned to a
  /// cache line and holds nothing of value.
  virtual void run(void *const *buffers, std::byte *workspace) = 0;
  virtual size_t workspaceBytes() const { return 0; }
  /// For profiles.
  virtual std::string implementation() const = 0;
};

std::unique_ptr<Operator> createPool(const format::PoolT &,
                                     const format::LaunchT &);
/// Zeroes the launch's first output.
std::unique_ptr<Operator> createZeroFill(const format::LaunchT &);

// These take no empty buffer. A product may be given a place to keep its
// weights, or null.
std::unique_ptr<Operator>
createMatMul(const format::MatMulT &, const format::LaunchT &, PackedWeights *);
std::unique_ptr<Operator> createConvolution(const format::ConvolutionT &,
                                            const format::LaunchT &,
                                            PackedWeights *);
std::unique_ptr<Operator> createScatterAdd(const format::ScatterAddT &,
                                           const format::LaunchT &);
std::unique_ptr<Operator> createLookup(const format::LaunchT &);
std::unique_ptr<Operator> createNumberRows(const format::LaunchT &);
std::unique_ptr<Operator> createCopy(const format::LaunchT &);

} // namespace demi::cpu

#endif // DEMI_RUNTIME_CPU_OPERATOR_H
