//===- OwnCodeOnly.cpp - Keeps clang-tidy out of system headers -----------===//
//
// clang-tidy 21 matches every check against all of MLIR's headers for each
// file, and then drops what it found there. That is most of its time.
//
//===----------------------------------------------------------------------===//

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"
#include "clang-tidy/ClangTidyModuleRegistry.h"

using namespace clang;
using namespace clang::tidy;
using ast_matchers::MatchFinder;

namespace {
/// Finds nothing itself. The translation unit is matched before its children
/// are, which is in time to choose them.
struct OwnCodeOnly : ClangTidyCheck {
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder *finder) override {
    finder->addMatcher(ast_matchers::translationUnitDecl(), this);
  }
  void check(const MatchFinder::MatchResult &result) override {
    std::vector<Decl *> own;
    // What is not loaded is in a precompiled header, and so is not ours.
    for (Decl *decl : result.Context->getTranslationUnitDecl()->noload_decls())
      if (decl->getLocation().isValid() &&
          !result.SourceManager->isInSystemHeader(decl->getLocation()))
        own.push_back(decl);
    result.Context->setTraversalScope(own);
  }
};

struct DemiModule : ClangTidyModule {
  void addCheckFactories(ClangTidyCheckFactories &factories) override {
    factories.registerCheck<OwnCodeOnly>("demi-own-code-only");
  }
};
} // namespace

static ClangTidyModuleRegistry::Add<DemiModule> registration("demi", "");
