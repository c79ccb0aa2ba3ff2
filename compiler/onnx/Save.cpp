//===- Save.cpp - Writing a model with new weights ------------------------===//

#include "compiler/onnx/Draft.h"
#include "compiler/onnx/ModelImpl.h"
#include "compiler/onnx/StripTraining.h"
#include "runtime/format/Text.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <deque>

using namespace demi;
using llvm::StringRef;
using onnx::TensorProto;
namespace fs = std::filesystem;

using Weights = std::map<std::string, std::span<const float>>;

/// The model to write. For a training step, that is not the one compiled.
static const Model::Impl &getSaved(const Model &model) {
  const auto &training = model.impl().training;
  if (training && !training->saved)
    throw Error(escaped(model.path().string()) +
                ": writing ONNX needs the eval_model.onnx that was generated "
                "with this model, and none is beside it\nnote: copy it there, "
                "or write a .safetensors file");
  return training ? *training->saved : model.impl();
}

namespace {
/// A copy of a model, with new values for some of its weights.
class TrainedModel {
public:
  explicit TrainedModel(const Model &source)
      : source(source), draft(source, getSaved(source)) {
    draft.copy(getSaved(source).proto, draft.proto);
  }

  void replace(const Weights &weights) {
    llvm::StringSet<> known;
    replace(weights, *draft.proto.mutable_graph(), known);
    if (source.hasTrainingGraph()) {
      for (auto &training : *draft.proto.mutable_training_info())
        if (!training.update_binding().empty())
          replace(weights, *training.mutable_algorithm(), known);
      // A step may have state for which the saved model has no place.
      for (const TensorProto &tensor :
           source.impl().proto.graph().initializer())
        known.insert(tensor.name());
    }
    for (const auto &[name, values] : weights)
      if (!known.contains(name))
        throw mismatch(name, "is not among the initializers");
  }

  std::optional<std::string> fixForInference() {
    return stripTraining(getSaved(source), draft);
  }

  void write(const fs::path &destination) {
    draft.write(destination, Draft::SideFile::OnlyIfTooLarge);
  }

private:
  void replace(const Weights &weights, onnx::GraphProto &graph,
               llvm::StringSet<> &replaced) {
    densify(weights, graph);
    for (TensorProto &tensor : *graph.mutable_initializer()) {
      auto weight = weights.find(tensor.name());
      if (weight == weights.end())
        continue;
      StringRef bytes = encode(weight->second, tensor);
      draft.setBytes(tensor, {bytes.data(), bytes.size()});
      replaced.insert(weight->first);
    }
  }

  /// Training fills a sparse weight's zeros, so it becomes a dense one.
  void densify(const Weights &weights, onnx::GraphProto &graph) {
    for (int i = graph.sparse_initializer_size() - 1; i >= 0; --i) {
      onnx::SparseTensorProto &sparse = *graph.mutable_sparse_initializer(i);
      if (!weights.contains(sparse.values().name()))
        continue;
      TensorProto &dense = *graph.add_initializer();
      dense.set_name(sparse.values().name());
      dense.set_data_type(sparse.values().data_type());
      *dense.mutable_dims() = sparse.dims();
      draft.forget(sparse.values());
      draft.forget(sparse.indices());
      graph.mutable_sparse_initializer()->DeleteSubrange(i, 1);
    }
  }

  /// The values in the tensor's own element type.
  StringRef encode(std::span<const float> values, const TensorProto &tensor) {
    uint64_t count = 1;
    for (int64_t dim : tensor.dims())
      count *= dim;
    if (count != values.size())
      throw mismatch(tensor.name(), llvm::formatv("has {0} elements, not {1}",
                                                  count, values.size()));
    const llvm::fltSemantics *format = nullptr;
    switch (tensor.data_type()) {
    case TensorProto::FLOAT:
      return {reinterpret_cast<const char *>(values.data()),
              values.size_bytes()};
    case TensorProto::DOUBLE:
      format = &llvm::APFloat::IEEEdouble();
      break;
    case TensorProto::FLOAT16:
      format = &llvm::APFloat::IEEEhalf();
      break;
    case TensorProto::BFLOAT16:
      format = &llvm::APFloat::BFloat();
      break;
    case TensorProto::INT64:
    case TensorProto::INT32:
      // Only a training graph keeps counts.
      if (source.hasTrainingGraph())
        return encodeCounts(values,
                            tensor.data_type() == TensorProto::INT64 ? 8 : 4);
      [[fallthrough]];
    default:
      throw mismatch(tensor.name(), "is not of a float type");
    }
    std::string &bytes = converted.emplace_back();
    for (float value : values) {
      llvm::APFloat number(value);
      bool rounded = false;
      number.convert(*format, llvm::RoundingMode::NearestTiesToEven, &rounded);
      llvm::APInt bits = number.bitcastToAPInt();
      bytes.append(reinterpret_cast<const char *>(bits.getRawData()),
                   bits.getBitWidth() / 8);
    }
    return bytes;
  }

  StringRef encodeCounts(std::span<const float> values, size_t width) {
    std::string &bytes = converted.emplace_back();
    for (float value : values) {
      int64_t count = std::llround(value);
      bytes.append(reinterpret_cast<const char *>(&count), width);
    }
    return bytes;
  }

  Error mismatch(const std::string &name, const std::string &cause) const {
    return Error(
        escaped(source.path().string()) + ": the trained weight " +
        quoted(name) + " " + cause +
        "\nnote: this is not the model that the program was compiled from");
  }

  const Model &source;
  Draft draft;
  std::deque<std::string> converted;
};
} // namespace

void Model::checkWeights(const Weights &weights) const {
  TrainedModel(*this).replace(weights);
}

void Model::saveWithWeights(const Weights &weights,
                            const fs::path &destination) const {
  TrainedModel trained(*this);
  trained.replace(weights);
  trained.write(destination);
}

std::optional<std::string> demi::findDrawInInference(const Model &model) {
  return TrainedModel(model).fixForInference();
}

void Model::saveForInference(const Weights &weights,
                             const fs::path &destination) const {
  TrainedModel trained(*this);
  trained.replace(weights);
  trained.fixForInference();
  trained.write(destination);
}
