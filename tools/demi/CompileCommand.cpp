//===- CompileCommand.cpp - The compile command ---------------------------===//

#include "tools/demi/CompileCommand.h"

#include "runtime/cli/Outputs.h"
#include "runtime/cli/Quantities.h"
#include "tools/demi/Compile.h"
#include "tools/demi/Shapes.h"

namespace demi {

using format::EntryKind;

Report compileModel(const Request &request) {
  Model model = readModelToCompile(request.input, request);
  checkOutputs(request, model.files());

  CompileOptions options = optionsFrom(request, model);
  std::vector<EntryKind> entries = {EntryKind::Train, EntryKind::Accumulate,
                                    EntryKind::Evaluate, EntryKind::Predict,
                                    EntryKind::Run};
  if (options.loss == "none")
    entries = {EntryKind::Run, EntryKind::Predict};
  for (const InputShapes &shapes :
       Dimensions(model, request.step.dimensions).combinations())
    options.variants.push_back({shapes, entries});

  CompiledModel compiled(ModelCompiler(request, model), options);
  writeProgram(compiled.program(), request.output);
  compiled.announce();
  announceOutput(request, formatCount(options.variants.size(), "variant"));
  return compiled.report();
}

} // namespace demi
