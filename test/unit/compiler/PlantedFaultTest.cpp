//===- PlantedFaultTest.cpp - Faults put into generated GPU kernels -------===//

#include "runtime/format/Error.h"
#include "test/standin/Probe.h"
#include "test/standin/Setting.h"
#include "test/unit/compiler/Outcome.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace demi;
using namespace demi::test;
using Catch::Matchers::ContainsSubstring;

/// Rewrites each line that matches. `#` in the replacement is the line's
/// number.
static std::string substitute(llvm::StringRef text, llvm::StringRef pattern,
                              llvm::StringRef replacement) {
  llvm::Regex regex(pattern);
  std::string result;
  int number = 0;
  for (llvm::StringRef line : llvm::split(text, '\n')) {
    std::string numbered =
        llvm::join(llvm::split(replacement, '#'), std::to_string(++number));
    result += regex.sub(numbered, line) + '\n';
  }
  return result;
}

/// Moves every global `access` of a vector by some bytes.
static std::string shift(llvm::StringRef ir, const std::string &access,
                         int bytes) {
  return substitute(ir, "(.*" + access + " <.*), ptr addrspace.1. (%[^,]+)",
                    "%moved# = getelementptr i8, ptr addrspace(1) \\2, i64 " +
                        std::to_string(bytes) +
                        "\n\\1, ptr addrspace(1) %moved#");
}

TEST_CASE("The simulator catches faults planted in a generated kernel") {
  // Rows this long take several warps, which meet in shared memory.
  Graph graph;
  Tensor x = graph.argument(graph.drawFloats({3, 8192}, 1, 2));
  graph.finish({x / sum(x, {1})});
  standin::KernelFolder folder;
  standin::Setting order("DEMI_STAND_IN_BACKWARD", "0");
  Program program = compile(graph, "cuda:sm_90", StageDump(folder.path));
  std::string ir = folder.read("kernels.ll");
  standin::takeViolations();

  auto checkCaught = [&](const std::string &faulty, const char *status,
                         const char *cause) {
    folder.write("kernels.ll", faulty);
    CHECK_THROWS_WITH(run(graph, program), ContainsSubstring(status));
    CHECK_THAT(standin::takeViolations(), ContainsSubstring(cause));
  };
  SECTION("none") {
    folder.write("kernels.ll", shift(shift(ir, "load", 0), "store", 0));
    CHECK(findDifference(run(graph, program), interpret(graph), 1e-5) == "");
    CHECK(standin::takeViolations() == "");
  }
  SECTION("a missing barrier") {
    checkCaught(substitute(ir, ".*call void @llvm.nvvm.barrier.*", ""),
                "CUDA_ERROR_LAUNCH_FAILED", "no barrier is between");
  }
  SECTION("a store out of bounds") {
    checkCaught(shift(ir, "store", 16), "CUDA_ERROR_ILLEGAL_ADDRESS",
                "store of 16 bytes at offset 98304 of parameter 1");
  }
  SECTION("a misaligned wide load") {
    checkCaught(shift(ir, "load", 4), "CUDA_ERROR_MISALIGNED_ADDRESS",
                "is not aligned to 16");
  }
}
