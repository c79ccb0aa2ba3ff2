//===- Linker.cpp - From object files to a shared object ------------------===//

#include "compiler/Linker.h"

#include "runtime/format/Error.h"
#include "runtime/format/OutputFile.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

std::string demi::linkSharedObject(const std::vector<std::string> &objects) {
  // lld reads and writes files, and nothing else.
  SmallString<128> folder;
  if (std::error_code failure = sys::fs::createUniqueDirectory("demi", folder))
    throw Error("cannot create a temporary folder: " + failure.message() +
                "\nnote: set TMPDIR to a folder that can be written");
  auto removeFolder =
      make_scope_exit([&] { (void)sys::fs::remove_directories(folder); });

  // The C library's sin, cos and pow stay undefined until the program loads.
  std::string output = (folder + "/kernels.so").str();
  std::vector<std::string> arguments = {"ld.lld",
                                        "--shared",
                                        "--strip-all",
                                        "--threads=1",
                                        "--no-mmap-output-file",
                                        "-o",
                                        output};
  for (auto [index, object] : enumerate(objects)) {
    arguments.push_back((folder + "/" + Twine(index) + ".o").str());
    OutputFile(arguments.back()).write(object).commit();
  }

  static std::mutex oneLinkAtATime;
  std::scoped_lock lock(oneLinkAtATime);
  std::string complaint;
  raw_string_ostream stream(complaint);
  lld::Result result = lld::lldMain(
      map_to_vector(arguments,
                    [](const std::string &text) { return text.c_str(); }),
      stream, stream, {{lld::Gnu, &lld::elf::link}});
  auto linked = MemoryBuffer::getFile(output);
  if (result.retCode != 0 || !linked)
    throw Error("cannot link the kernels: " +
                StringRef(complaint).trim().str());
  return (*linked)->getBuffer().str();
}
