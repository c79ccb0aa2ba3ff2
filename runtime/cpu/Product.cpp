//===- Product.cpp - A launch that oneDNN computes ------------------------===//

#include "runtime/cpu/Product.h"

#include "runtime/cpu/Sequence.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"

using namespace demi::format;
using dnnl::memory;

namespace demi::cpu {
namespace {

class Primitive final : public Operator {
public:
  /// `arguments` says what each buffer is to the primitive.
  Primitive(const dnnl::primitive_desc_base &descriptor,
            const std::vector<int> &arguments)
      : primitive(descriptor.get()), stream(descriptor.get_engine()),
        name(descriptor.impl_info_str()),
        scratchpadBytes(descriptor.scratchpad_desc().get_size()) {
    for (int argument : arguments)
      addArgument(descriptor, argument);
    addArgument(descriptor, DNNL_ARG_SCRATCHPAD);
  }

  void run(void *const *buffers, std::byte *workspace) override {
    for (size_t i = 0; i + 1 < memories.size(); ++i)
      memories[i].set_data_handle(buffers[i]);
    memories.back().set_data_handle(workspace);
    // The C++ interface would build a map of the arguments on each call.
    if (dnnl_primitive_execute(primitive.get(), stream.get(), bindings.size(),
                               bindings.data()) != dnnl_success)
      throw Error("oneDNN failed to run " + name);
    stream.wait();
  }

  size_t workspaceBytes() const override { return scratchpadBytes; }
  std::string implementation() const override { return name; }

private:
  void addArgument(const dnnl::primitive_desc_base &descriptor, int argument) {
    memories.emplace_back(
        descriptor.query_md(dnnl::query::exec_arg_md, argument),
        descriptor.get_engine(), nullptr);
    bindings.push_back({argument, memories.back().get()});
  }

  dnnl::primitive primitive;
  dnnl::stream stream;
  std::string name;
  size_t scratchpadBytes;
  std::vector<memory> memories;
  std::vector<dnnl_exec_arg_t> bindings;
};

/// The types that the primitive itself reads and writes.
using Types = std::array<ElementType, 3>;

} // namespace

static const dnnl::engine &engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

static dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The environment could otherwise let FP32 products compute in less.
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return result;
}

static memory::data_type toDataType(ElementType type) {
  return type == ElementType::BF16 ? memory::data_type::bf16
                                   : memory::data_type::f32;
}

memory::dims denseStrides(const memory::dims &dims) {
  memory::dims strides(dims.size());
  std::exclusive_scan(dims.rbegin(), dims.rend(), strides.rbegin(),
                      memory::dim{1}, std::multiplies<>());
  return strides;
}

/// Reference code is hundreds of times slower than the rest.
static bool isFast(const dnnl::primitive_desc &descriptor) {
  return descriptor &&
         !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

static dnnl::primitive_desc findForTypes(const std::array<Operand, 3> &operands,
                                         const Types &types,
                                         const FindPrimitive &find) {
  std::array<memory::desc, 3> layouts;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand &operand = operands[i];
    memory::data_type type = toDataType(types[i]);
    layouts[i] = operand.mayReorder
                     ? memory::desc(operand.dims, type, memory::format_tag::any)
                     : memory::desc(operand.dims, type, operand.strides);
  }
  return find(engine(), layouts, attributes());
}

static std::unique_ptr<Operator> createReorder(const memory::desc &from,
                                               const memory::desc &to) {
  return std::make_unique<Primitive>(
      dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()),
      std::vector{DNNL_ARG_FROM, DNNL_ARG_TO});
}

std::unique_ptr<Operator> createProduct(const LaunchT &launch,
                                        const std::array<Operand, 3> &operands,
                                        const FindPrimitive &find) {
  const Types stored = {launch.inputs[0]->type, launch.inputs[1]->type,
                        launch.outputs[0]->type};
  Types computed = stored;
  dnnl::primitive_desc descriptor;
  if (stored[0] == ElementType::BF16 && hostHasFeature("avx512bf16"))
    descriptor = findForTypes(operands, computed, find);
  if (!isFast(descriptor)) {
    computed.fill(ElementType::F32);
    descriptor = findForTypes(operands, computed, find);
  }
  if (!descriptor)
    throw Error("oneDNN has no implementation of it");

  // Each buffer is up to two steps from the primitive: a conversion, then a
  // reorder. The result takes them in reverse, once the primitive has run.
  auto sequence = std::make_unique<Sequence>();
  std::vector<Sequence::Place> converted, reordered;
  std::vector<memory::desc> plain, wanted;
  std::vector<int> arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand &operand = operands[i];
    arguments.push_back(operand.argument);
    plain.emplace_back(operand.dims, toDataType(computed[i]), operand.strides);
    wanted.push_back(
        descriptor.query_md(dnnl::query::exec_arg_md, operand.argument));
    converted.push_back(computed[i] == stored[i]
                            ? Sequence::Place{i}
                            : sequence->addTemporary(plain[i].get_size()));
    reordered.push_back(wanted[i] == plain[i]
                            ? converted[i]
                            : sequence->addTemporary(wanted[i].get_size()));
  }

  constexpr size_t result = 2;
  for (size_t i = 0; i < result; ++i) {
    if (computed[i] != stored[i])
      sequence->append(createConversion(stored[i], computed[i],
                                        elementCount(operands[i].dims)),
                       {{i}, converted[i]});
    if (wanted[i] != plain[i])
      sequence->append(createReorder(plain[i], wanted[i]),
                       {converted[i], reordered[i]});
  }
  sequence->append(std::make_unique<Primitive>(descriptor, arguments),
                   reordered);
  if (wanted[result] != plain[result])
    sequence->append(createReorder(wanted[result], plain[result]),
                     {reordered[result], converted[result]});
  if (computed[result] != stored[result])
    sequence->append(createConversion(computed[result], stored[result],
                                      elementCount(operands[result].dims)),
                     {converted[result], {result}});
  return sequence;
}

} // namespace demi::cpu
