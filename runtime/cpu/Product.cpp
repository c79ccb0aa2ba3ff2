//===- Product.cpp - A launch that oneDNN computes ------------------------===//

#include "runtime/cpu/Product.h"

#include "runtime/cpu/PackedWeights.h"
#include "runtime/cpu/Sequence.h"
#include "runtime/format/Buffer.h"
#include "runtime/format/CpuFeatures.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <numeric>
#include <utility>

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
using Types = std::vector<ElementType>;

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
  if (type == ElementType::F16)
    return memory::data_type::f16;
  return type == ElementType::BF16 ? memory::data_type::bf16
                                   : memory::data_type::f32;
}

memory::dims denseStrides(const memory::dims &dims) {
  memory::dims strides(dims.size());
  std::exclusive_scan(dims.rbegin(), dims.rend(), strides.rbegin(),
                      memory::dim{1}, std::multiplies<>());
  return strides;
}

bool isEmulated(ElementType type) {
  return type == ElementType::F16 ||
         (type == ElementType::BF16 && !hostHasFeature("avx512bf16"));
}

static memory::desc describe(const StridedTensor &tensor) {
  return {tensor.dims, toDataType(tensor.type), tensor.strides};
}

/// The tensor itself if it has that type. Otherwise a copy that has, with the
/// axes in the same order and no gaps.
static StridedTensor withType(StridedTensor tensor, ElementType type) {
  if (std::exchange(tensor.type, type) == type)
    return tensor;
  std::vector<size_t> axes(tensor.dims.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](size_t axis) {
    return std::pair(tensor.strides[axis], tensor.dims[axis] > 1);
  });
  memory::dim stride = 1;
  for (size_t axis : axes) {
    tensor.strides[axis] = stride;
    stride *= tensor.dims[axis];
  }
  return tensor;
}

/// Reference code is hundreds of times slower than the rest.
static bool isFast(const dnnl::primitive_desc &descriptor) {
  return descriptor &&
         !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

/// From the fastest to the one that always exists.
static std::vector<Types> listTypes(const std::vector<Operand> &operands) {
  std::vector<Types> choices;
  const Types wide(operands.size(), ElementType::F32);
  const Operand &second = operands[1];
  if (second.type == ElementType::F32)
    return {wide};
  if (!isEmulated(second.type)) {
    choices.emplace_back();
    for (const Operand &operand : operands)
      choices.back().push_back(operand.type);
  }
  // A matrix product can widen these in cache, as it copies them to its panels.
  if (second.argument == DNNL_ARG_WEIGHTS &&
      second.layout == memory::format_tag::undef)
    choices.emplace_back(wide)[1] = second.type;
  choices.push_back(wide);
  return choices;
}

static std::pair<dnnl::primitive_desc, Types>
choosePrimitive(const std::vector<Operand> &operands,
                const FindPrimitive &find) {
  std::vector<Types> choices = listTypes(operands);
  for (const Types &types : choices) {
    std::vector<memory::desc> layouts;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Operand &operand = operands[i];
      layouts.push_back(operand.layout == memory::format_tag::undef
                            ? describe(withType(operand, types[i]))
                            : memory::desc(operand.dims, toDataType(types[i]),
                                           operand.layout));
    }
    dnnl::primitive_desc descriptor = find(engine(), layouts, attributes());
    if (isFast(descriptor) || (descriptor && types == choices.back()))
      return {descriptor, types};
  }
  throw Error("oneDNN has no implementation of it");
}

/// Takes an input to the type and the layout that the primitive wants, or a
/// result back from them. Returns null if they are the operand's own.
static std::unique_ptr<Operator> createAdapter(const Operand &operand,
                                               ElementType type,
                                               const memory::desc &wanted,
                                               bool isResult) {
  auto relayout = [&](const StridedTensor &other) {
    return isResult ? createRelayout(other, operand)
                    : createRelayout(operand, other);
  };
  StridedTensor converted = withType(operand, type);
  memory::desc plain = describe(converted);
  if (operand.layout == memory::format_tag::undef || wanted == plain)
    return type == operand.type ? nullptr : relayout(converted);
  if (operand.layout != memory::format_tag::any)
    return relayout({type, operand.dims, wanted.get_strides()});
  if (!isResult)
    if (auto blocking = createWeightBlocking(operand, wanted))
      return blocking;

  auto reorder = std::make_unique<Primitive>(
      dnnl::reorder::primitive_desc(engine(), isResult ? wanted : plain,
                                    engine(), isResult ? plain : wanted,
                                    attributes()),
      std::vector{DNNL_ARG_FROM, DNNL_ARG_TO});
  if (type == operand.type)
    return reorder;
  std::unique_ptr<Operator> first = relayout(converted);
  std::unique_ptr<Operator> second = std::move(reorder);
  if (isResult)
    std::swap(first, second);
  auto sequence = std::make_unique<Sequence>();
  Sequence::Place between = sequence->addTemporary(plain.get_size());
  sequence->append(std::move(first), {{0}, between});
  sequence->append(std::move(second), {between, {1}});
  return sequence;
}

/// Tells apart the copies that may be made of weights at one address.
static std::string nameLayouts(memory::desc from, memory::desc to) {
  std::vector<uint8_t> first = from.get_blob(), second = to.get_blob();
  first.insert(first.end(), second.begin(), second.end());
  return {first.begin(), first.end()};
}

std::unique_ptr<Operator> createProduct(const std::vector<Operand> &operands,
                                        const FindPrimitive &find,
                                        PackedWeights *packed) {
  auto [descriptor, types] = choosePrimitive(operands, find);
  auto sequence = std::make_unique<Sequence>();
  std::vector<Sequence::Place> places;
  std::vector<int> arguments;
  std::vector<memory::desc> wanted;
  std::unique_ptr<Operator> pack, finish;
  size_t result = operands.size() - 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    arguments.push_back(operands[i].argument);
    wanted.push_back(
        descriptor.query_md(dnnl::query::exec_arg_md, arguments[i]));
    places.push_back({i});
    std::unique_ptr<Operator> adapter =
        createAdapter(operands[i], types[i], wanted[i], i == result);
    if (!adapter)
      continue;
    if (packed && i == 1) {
      pack = std::move(adapter);
      continue;
    }
    places[i] = sequence->addTemporary(wanted[i].get_size());
    if (i == result)
      finish = std::move(adapter);
    else
      sequence->append(std::move(adapter), {{i}, places[i]});
  }

  sequence->append(std::make_unique<Primitive>(descriptor, arguments), places);
  if (finish)
    sequence->append(std::move(finish), {places[result], {result}});
  if (!pack)
    return sequence;
  return packed->keep(std::move(pack), std::move(sequence), operands.size(),
                      nameLayouts(describe(operands[1]), wanted[1]),
                      wanted[1].get_size());
}

} // namespace demi::cpu
