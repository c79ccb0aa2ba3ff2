//===- Descriptor.h - cuDNN's back-end descriptors --------------*- C++ -*-===//

#ifndef DEMI_TEST_STANDIN_DNN_DESCRIPTOR_H
#define DEMI_TEST_STANDIN_DNN_DESCRIPTOR_H

#include <cudnn_graph.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace demi::standin::dnn {

/// The attributes that were set, each checked for its owner, type and count.
/// Only those that the runtime has a use for are known.
class Descriptor {
public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind) : kind(kind) {}

  static cudnnBackendDescriptor_t create(cudnnBackendDescriptorType_t kind);
  static void destroy(cudnnBackendDescriptor_t handle);
  /// Throws unless the handle is live.
  static const std::shared_ptr<Descriptor> &from(cudnnBackendDescriptor_t);

  void set(Name name, cudnnBackendAttributeType_t type, int64_t count,
           const void *elements);
  /// Throws if an attribute that has no default is not set.
  void requireComplete() const;

  bool has(Name name) const { return values.contains(name); }

  template <typename T>
  std::vector<T> list(Name name) const {
    const std::vector<std::byte> &bytes = values.at(name).bytes;
    std::vector<T> elements(bytes.size() / sizeof(T));
    std::memcpy(elements.data(), bytes.data(), bytes.size());
    return elements;
  }
  template <typename T>
  T get(Name name, T otherwise = {}) const {
    if (has(name))
      std::memcpy(&otherwise, values.at(name).bytes.data(), sizeof(T));
    return otherwise;
  }

  const std::vector<std::shared_ptr<Descriptor>> &children(Name name) const {
    return values.at(name).children;
  }
  const Descriptor &child(Name name) const { return *children(name).front(); }

  const cudnnBackendDescriptorType_t kind;
  bool isFinal = false;
  /// Of an operation graph, and of all that derives from one.
  std::shared_ptr<const struct Graph> graph;
  /// Of an engine, its configuration and its plan.
  const struct Engine *engine = nullptr;

private:
  struct Value {
    std::vector<std::byte> bytes;
    /// They outlive their handles, as cuDNN's copies do.
    std::vector<std::shared_ptr<Descriptor>> children;
  };
  std::map<Name, Value> values;
};

} // namespace demi::standin::dnn

#endif // DEMI_TEST_STANDIN_DNN_DESCRIPTOR_H
