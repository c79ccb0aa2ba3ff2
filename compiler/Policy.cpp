//===- Policy.cpp - A user's overrides of the plan ------------------------===//

#include "compiler/Policy.h"

#include "compiler/onnx/Outline.h"
#include "dialects/demi/Annotations.h"
#include "dialects/onnx/Values.h"
#include "runtime/format/Text.h"

#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace demi;
using namespace demi::onnx_ir;
using Rule = Policy::Rule;

/// How many patterns the braces of one may stand for.
static constexpr size_t mostAlternatives = 1024;

namespace {
/// The rules of one table. It remembers which of them have matched.
class RuleTable {
public:
  explicit RuleTable(ArrayRef<Rule> rules) : rules(rules) {
    for (const Rule &rule : rules) {
      // Any name that is copied from a report matches itself.
      byKey[rule.key] = &rule;
      if (rule.key.find_first_of("*?[{\\") == std::string::npos)
        continue;
      if (auto glob = llvm::expectedToOptional(
              llvm::GlobPattern::create(rule.key, mostAlternatives)))
        globs.emplace_back(std::move(*glob), &rule);
    }
  }

  /// The last rule that matches any of the spellings, or null.
  const Rule *match(ArrayRef<StringRef> spellings) {
    const Rule *last = nullptr;
    auto accept = [&](const Rule *rule) {
      used.insert(rule);
      last = std::max(last, rule, std::less());
    };
    for (StringRef spelling : spellings) {
      if (const Rule *rule = byKey.lookup(spelling))
        accept(rule);
      for (const auto &[glob, rule] : globs)
        if (glob.match(spelling))
          accept(rule);
    }
    return last;
  }

  const Rule *findUnused() const {
    const Rule *found = llvm::find_if(
        rules, [&](const Rule &rule) { return !used.contains(&rule); });
    return found == rules.end() ? nullptr : found;
  }

private:
  ArrayRef<Rule> rules;
  llvm::StringMap<const Rule *> byKey;
  std::vector<std::pair<llvm::GlobPattern, const Rule *>> globs;
  DenseSet<const Rule *> used;
};

/// What each table says about one node.
struct Matches {
  const Rule *byName = nullptr, *byOp = nullptr;

  void merge(Matches other) {
    byName = std::max(byName, other.byName, std::less());
    byOp = std::max(byOp, other.byOp, std::less());
  }
  const Rule *getWinner() const { return byName ? byName : byOp; }
};
} // namespace

static std::string qualify(StringRef domain, StringRef op) {
  return ((domain.empty() ? "ai.onnx" : domain) + "::" + op).str();
}

static std::string suggestOp(StringRef key, ArrayRef<std::string> known) {
  constexpr unsigned mostEdits = 2;
  auto distance = [&](StringRef op) {
    return op.edit_distance_insensitive(key, true, mostEdits);
  };
  const std::string *nearest =
      llvm::min_element(known, [&](StringRef first, StringRef second) {
        return distance(first) < distance(second);
      });
  return nearest != known.end() && distance(*nearest) <= mostEdits
             ? "\nnote: did you mean " + quoted(*nearest) + "?"
             : "";
}

static std::string suggestPattern(StringRef key, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (!key.empty() && name.contains(key))
      return "\nnote: a pattern must match a whole name, such as " +
             quoted(name) + "; try " + quoted("*" + key.str() + "*");
  std::string note = "\nnote: a pattern is a glob, not a regular expression: "
                     "* stands for any text. --report lists the names";
  return names.empty() ? note
                       : note + ", such as " + quoted(names[names.size() / 2]);
}

void Policy::refuse(unsigned line, const std::string &complaint) const {
  throw Error(escaped(path.string()) + ": line " + std::to_string(line) + ": " +
              complaint);
}

const Policy::CustomOp *Policy::findCustomOp(StringRef domain,
                                             StringRef op) const {
  auto found = llvm::find_if(customOps, [&](const CustomOp &custom) {
    return custom.domain == domain && custom.op == op;
  });
  return found == customOps.end() ? nullptr : &*found;
}

void Policy::pin(Operation *op, const Rule &rule) const {
  Builder b(op);
  op->setAttr(ir::attr::pin, b.getStringAttr(rule.isHalf ? "half" : "fp32"));
  if (rule.line == 0) {
    op->setAttr(ir::attr::basis, b.getStringAttr("observed"));
    op->setAttr(ir::attr::reason,
                b.getStringAttr("a value that it reads or makes overflowed "
                                "fp16 in this run"));
    return;
  }
  op->setAttr(ir::attr::basis, b.getStringAttr("policy"));
  op->setAttr(ir::attr::reason,
              b.getStringAttr("the rule " + quoted(rule.key) + " on line " +
                              Twine(rule.line) + " of " +
                              escaped(path.filename().string())));
}

static void giveHalfForm(NodeOp node, const Policy::CustomOp &custom) {
  SmallVector<bool> narrows;
  SmallVector<Value> listed;
  auto add = [&](ValueRange values, ArrayRef<unsigned> positions) {
    for (auto [position, value] : llvm::enumerate(values)) {
      narrows.push_back(llvm::is_contained(positions, position) &&
                        !isOmitted(value));
      if (narrows.back())
        listed.push_back(value);
    }
  };
  add(node.getInputs(), custom.inputs);
  add(node.getOutputs(), custom.outputs);
  // The listed values change together or not at all.
  if (listed.empty() || llvm::any_of(listed, [](Value value) {
        Type type = getKnownElementType(value);
        return type && !type.isF32();
      }))
    return;
  Builder b(node);
  for (Value value : listed)
    if (!getKnownType(value))
      setKnownType(value, UnrankedTensorType::get(b.getF32Type()));
  node->removeAttr(attr::noHalfForm);
  node->setAttr(attr::narrows, b.getDenseBoolArrayAttr(narrows));
  node->setAttr(attr::customClass,
                b.getStringAttr(custom.isProduct ? "product" : "follow"));
}

void Policy::declareCustomOps(ModuleOp imported) const {
  DenseMap<const CustomOp *, std::pair<size_t, size_t>> arities;
  imported.walk([&](NodeOp node) {
    const CustomOp *custom =
        findCustomOp(node.getDomain().value_or(""), node.getOpType());
    if (!custom)
      return;
    giveHalfForm(node, *custom);
    auto &[inputs, outputs] = arities[custom];
    inputs = std::max(inputs, node.getInputs().size());
    outputs = std::max(outputs, node.getOutputs().size());
  });
  for (const CustomOp &custom : customOps) {
    std::string name = quoted(qualify(custom.domain, custom.op));
    if (!arities.contains(&custom))
      refuse(custom.line, "the model has no custom op " + name);
    auto check = [&](ArrayRef<unsigned> listed, size_t count,
                     const std::string &noun) {
      for (unsigned position : listed)
        if (position >= count)
          refuse(custom.line, "no node of " + name + " has " + noun + " " +
                                  std::to_string(position) +
                                  "\nnote: positions count from 0");
    };
    check(custom.inputs, arities[&custom].first, "input");
    check(custom.outputs, arities[&custom].second, "output");
  }
}

void Policy::apply(const Model &model, ModuleOp imported) {
  if (path.empty())
    return;
  declareCustomOps(imported);

  RuleTable byOp(ops), byName(patterns);
  std::vector<StringRef> names;
  llvm::SetVector<StringRef> opTypes;
  llvm::StringMap<std::string> modules = findRecordedModules(model);
  auto judge = [&](StringRef name, StringRef domain, StringRef op) {
    names.push_back(name);
    opTypes.insert(op);
    Matches matches{byName.match(name), byOp.match({op, qualify(domain, op)})};
    // A flat name also answers to the path that the older exporter would write.
    if (std::string module = modules.lookup(name); !module.empty())
      matches.merge({byName.match(StringRef("/" + module + "/" + name.str()))});
    return matches;
  };
  std::vector<FunctionCall> calls = listFunctionCalls(model);
  llvm::StringMap<Matches> ofCalls;
  DenseSet<size_t> callNameSizes;
  for (const FunctionCall &call : calls) {
    ofCalls[call.name].merge(judge(call.name, call.domain, call.op));
    callNameSizes.insert(call.name.size());
  }

  imported.walk([&](NodeOp node) {
    auto source = ir::SourceNode::at(node.getLoc());
    if (!source)
      return;
    StringRef name = source.name;
    Matches matches = judge(name, node.getDomain().value_or(""), source.op);
    // A rule for a call of a function holds for the nodes in it.
    for (size_t end = name.find('/'); end != name.npos;
         end = name.find('/', end + 1))
      if (callNameSizes.contains(end))
        matches.merge(ofCalls.lookup(name.take_front(end)));
    if (const Rule *rule = matches.getWinner()) {
      pin(node, *rule);
      pinned[source.getLocation()] = *rule;
    }
  });

  if (byOp.findUnused()) {
    // One policy may serve models that lack some of its standard ops.
    std::vector<std::string> known = listStandardOps();
    for (StringRef op : known)
      byOp.match({op, qualify("", op)});
    llvm::append_range(
        known, llvm::map_range(opTypes, [](StringRef op) { return op.str(); }));
    if (const Rule *rule = byOp.findUnused())
      refuse(rule->line, "unknown op " + quoted(rule->key) +
                             ": neither ONNX nor the model has it" +
                             suggestOp(rule->key, known));
  }
  if (const Rule *rule = byName.findUnused())
    refuse(rule->line, "the pattern " + quoted(rule->key) +
                           " matches no node of " +
                           escaped(model.path().string()) +
                           suggestPattern(rule->key, names));
}

void Policy::widen(ModuleOp imported, ArrayRef<std::string> names) {
  DenseSet<StringRef> wanted(names.begin(), names.end());
  imported.walk([&](NodeOp node) {
    auto source = ir::SourceNode::at(node.getLoc());
    if (source && wanted.contains(source.name))
      pinned[source.getLocation()] = Rule{source.name.str()};
  });
}

void Policy::applyToLowered(ModuleOp lowered) const {
  if (pinned.empty())
    return;
  lowered.walk([&](Operation *op) {
    if (op->hasAttr(ir::attr::backward) || op->getNumOperands() == 0)
      return;
    // A composite stands for several nodes, from its last. Any of them can
    // keep it in FP32, but only that one can make it half.
    auto last = ir::SourceNode::at(op->getLoc());
    const Rule *winner = nullptr;
    op->getLoc()->walk([&](Location loc) {
      auto found = pinned.find(loc);
      if (found != pinned.end() &&
          (!found->second.isHalf || loc == last.getLocation()))
        winner = &found->second;
      return WalkResult::advance();
    });
    if (winner)
      pin(op, *winner);
  });
}
