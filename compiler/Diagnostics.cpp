//===- Diagnostics.cpp - MLIR's diagnostics, in users' words --------------===//

#include "compiler/Diagnostics.h"

#include "dialects/demi/Annotations.h"
#include "runtime/format/Error.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace demi;

/// Beyond this many, warnings about node after node would bury the summary.
static constexpr size_t mostWarnings = 20;

Diagnostics::Diagnostics(MLIRContext &context, std::string file)
    : ScopedDiagnosticHandler(&context), file(std::move(file)) {
  context.printOpOnDiagnostic(false);
  setHandler([this](Diagnostic &diagnostic) {
    std::string text = describe(diagnostic);
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors.push_back(text);
    else if (warnings.size() < mostWarnings &&
             !llvm::is_contained(warnings, text))
      warnings.push_back(text);
  });
}

static std::string escapeLines(StringRef text) {
  return llvm::join(
      llvm::map_range(llvm::split(text, '\n'),
                      [](StringRef line) { return escaped(line); }),
      "\n");
}

std::string Diagnostics::describe(Diagnostic &diagnostic) const {
  std::string text = escaped(file) + ": ";
  if (auto node = ir::SourceNode::at(diagnostic.getLocation()))
    text += "node " + quoted(node.name.getValue()) + " (" +
            escaped(node.op.getValue()) + ") ";
  text += escapeLines(diagnostic.str());
  for (Diagnostic &note : diagnostic.getNotes())
    text += "\nnote: " + escapeLines(note.str());
  return text;
}

void Diagnostics::check(LogicalResult result) const {
  if (failed(result))
    throw Error(errors.empty() ? escaped(file) + ": cannot be compiled"
                               : errors.front());
}
