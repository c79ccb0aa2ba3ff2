//===- demi-run.cpp - The runtime alone -----------------------------------===//

#include "runtime/cli/ProgramCommands.h"

int main(int argc, char **argv) {
  return demi::runTool(demi::Tool::RuntimeOnly, argc, argv, demi::serveProgram);
}
