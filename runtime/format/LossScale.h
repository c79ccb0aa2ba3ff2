//===- LossScale.h - The bounds of a steered loss scale ---------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_LOSSSCALE_H
#define DEMI_RUNTIME_FORMAT_LOSSSCALE_H

namespace demi {

/// The floor is below 1 for losses whose own gradients overflow FP16.
inline constexpr float floorScale = 0x1p-14F, capScale = 0x1p48F;

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_LOSSSCALE_H
