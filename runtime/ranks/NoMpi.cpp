//===- NoMpi.cpp - For builds without Open MPI's headers ------------------===//

#include "runtime/format/Error.h"
#include "runtime/ranks/Job.h"

namespace demi {

std::shared_ptr<Job> joinRanks(const Launcher &) {
  throw Error("this build of the runtime has no MPI\nnote: build it where the "
              "headers of Open MPI are installed");
}

} // namespace demi
