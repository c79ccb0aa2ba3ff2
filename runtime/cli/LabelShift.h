//===- LabelShift.h - Notices labels that are off by one --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_CLI_LABELSHIFT_H
#define DEMI_RUNTIME_CLI_LABELSHIFT_H

#include "runtime/data/DataFile.h"
#include "runtime/format/Program_generated.h"

namespace demi {

/// A warning if a language model's labels are shifted by neither the data nor
/// the program, or by both. Either run would go well and teach the wrong thing.
/// The data has passed the `Trainer`'s checks.
std::string findLabelShift(const format::DescriptionT &description,
                           DataFile &data);

} // namespace demi

#endif // DEMI_RUNTIME_CLI_LABELSHIFT_H
