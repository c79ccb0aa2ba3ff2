//===- Ranks.h - A program as one rank runs it ------------------*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_RANKS_H
#define DEMI_RUNTIME_FORMAT_RANKS_H

#include "runtime/format/Program.h"

namespace demi {

/// Rewrites a valid description for one of `size` ranks. It drops what exists
/// for other sizes, and gives each `per_rank` buffer its place. `Accumulate`
/// entries lose their collectives. With several ranks, each has an `Exchange`
/// entry that keeps them. Those come in the same order, and after them one with
/// nothing but the collectives, for a rank that has no rows.
///
/// `keepsCollectives` leaves them in the `Accumulate` entries of a lone rank,
/// where they change nothing.
///
/// Throws `demi::Error` if the program cannot train on so many ranks.
void bindToRank(format::DescriptionT &description, int rank, int size,
                bool keepsCollectives = false);

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_RANKS_H
