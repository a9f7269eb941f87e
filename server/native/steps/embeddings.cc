// EmbeddingBag, DequantizeRows, QuantizeRows and GatherAndFuseRows.
#include <cstring>
#include <numeric>

#include "kernels/cpu/embedding.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/partition.h"
#include "steps/arena_scratch.h"
#include "steps/function_step.h"
#include "steps/indices.h"
#include "steps/numbers.h"

namespace doppio {
namespace {

using kernels::BagPooling;
using kernels::EmbeddingKernels;

constexpr double kCostPerRow = 256, kCostPerElement = 4;  // a row is mostly a wait for memory

// How a table is stored, when that is as the kernels take it.
struct RowFormat {
  int64_t bits;  // of a quantised element, which is also how many bytes the scale and minimum take; otherwise 0
  kernels::TableKernels EmbeddingKernels::* member;

  static RowFormat quantized(int64_t bits) {
    return {bits, bits == 8 ? &EmbeddingKernels::bytes : &EmbeddingKernels::nibbles};
  }

  const kernels::TableKernels& functions() const { return kernels::dispatch<EmbeddingKernels>().*member; }

  int64_t width_of(const Tensor& table) const {
    const int64_t columns = table.shape()[1];
    if (bits == 0) return columns;
    require(columns >= bits, "a ", bits, "-bit row cannot have ", columns, " bytes");
    return checked_mul(columns - bits, bits == 8 ? 1 : 2);
  }
};

// The operands of an EmbeddingBag that say which rows go into which bag, checked.
struct Membership {
  int64_t bags, members;
  const int64_t* offsets;
  const int64_t* rows;

  Membership(const StepContext& context, kernels::Scratch& scratch) {
    const bool indexed = context.has_input(1);
    const int64_t table_rows = context.input(0).shape()[0];
    bags = context.input(2).shape()[0];
    members = indexed ? context.input(1).shape()[0] : table_rows;
    if (context.has_input(3)) {
      const int64_t weights = context.input(3).shape()[0];
      require(weights == members, "number of weights: expected ", members, ", got ", weights);
    }
    offsets = checked_offsets(context.input(2), scratch);
    require(offsets[bags] == members, "the lengths sum to ", offsets[bags], ", but there are ", members,
            indexed ? " indices" : " rows");
    if (indexed) {
      rows = checked_indices(context.input(1), table_rows, false, scratch);
    } else {
      int64_t* in_order = scratch.allocate<int64_t>(members);
      std::iota(in_order, in_order + members, int64_t{0});
      rows = in_order;
    }
  }
};

void pool_vectors(StepContext& context, BagPooling pooling, RowFormat format) {
  const Tensor& table = context.input(0);
  const int64_t width = format.width_of(table);
  ArenaScratch scratch(context.arena());
  const Membership membership(context, scratch);
  float* y = context.allocate_output<float>(0, DType::kFloat32, {membership.bags, width});
  if (membership.bags == 0 || width == 0) return;

  const kernels::Table rows{table.data(), table.shape()[1] * static_cast<int64_t>(size_of(table.dtype())), width};
  const float* weights = context.has_input(3) ? context.input(3).data<float>() : nullptr;
  const auto pool = format.functions().pool;
  const double cost_per_bag = (kCostPerRow + kCostPerElement * width) * membership.members / membership.bags;
  kernels::for_each_range(context.parallel(), membership.bags, cost_per_bag, [&](kernels::Range bags, int) {
    pool(rows, {pooling, bags.size(), membership.offsets + bags.begin, membership.rows, weights},
         y + bags.begin * width);
  });
}

template <typename T>
void pool_bag(BagPooling pooling, const T* rows, const T* weights, int64_t count, int64_t width, T* y) {
  for (int64_t column = 0; column < width; ++column) {
    T result = 0;
    for (int64_t i = 0; i < count; ++i) {
      const T value = scalar::multiply<T>(rows[i * width + column], weights ? weights[i] : 1);
      result = i == 0                        ? value
               : pooling == BagPooling::kMax ? scalar::maximum(result, value)
                                             : scalar::add(result, value);
    }
    y[column] = pooling == BagPooling::kMean && count > 0 ? result / static_cast<T>(count) : result;
  }
}

// Tables of the rarer types. Only the rows that are named are converted to the working type.
void pool_scalars(StepContext& context, BagPooling pooling) {
  const Tensor& table = context.input(0);
  const int64_t width = table.shape()[1];
  const DType working = working_type(table.dtype());
  ArenaScratch scratch(context.arena());
  const Membership membership(context, scratch);
  Tensor rows = Tensor::allocate(context.arena(), table.dtype(), {membership.members, width});
  gather_rows(table.data(), width * size_of(table.dtype()), membership.rows, membership.members, rows.mutable_data());
  rows = converted(rows, working, context);
  const Tensor weights = context.has_input(3) ? converted(context.input(3), working, context) : Tensor();
  Tensor pooled = Tensor::allocate(context.arena(), working, {membership.bags, width});
  with_working_type(working, [&]<typename T>(T) {
    for (int64_t bag = 0; bag < membership.bags; ++bag) {
      const int64_t first = membership.offsets[bag];
      pool_bag(pooling, rows.data<T>() + first * width, weights.present() ? weights.data<T>() + first : nullptr,
               membership.offsets[bag + 1] - first, width, pooled.mutable_data<T>() + bag * width);
    }
  });
  context.set_output(0, converted(pooled, table.dtype(), context));
}

std::unique_ptr<Step> make_embedding_bag(StepSpec& spec) {
  using enum BagPooling;
  const Attributes& attributes = spec.attributes();
  const auto pooling = named<BagPooling>(attributes.text("pooling"), {{"sum", kSum}, {"mean", kMean}, {"max", kMax}});
  if (attributes.has("bits"))
    return step_calling(pool_vectors, pooling, RowFormat::quantized(attributes.integer("bits")));
  if (spec.input(0).dtype == DType::kFloat32)
    return step_calling(pool_vectors, pooling, {0, &EmbeddingKernels::floats});
  if (spec.input(0).dtype == DType::kFloat16)
    return step_calling(pool_vectors, pooling, {0, &EmbeddingKernels::halves});
  return step_calling(pool_scalars, pooling);
}

// Calls `convert(from, rows, width, to)` on bands of the operand and of a result with `columns` columns.
template <typename From, typename To>
void map_rows(StepContext& context, void (*convert)(const From*, int64_t, int64_t, To*), int64_t width, DType dtype,
              int64_t columns) {
  const Tensor& x = context.input(0);
  To* y = context.allocate_output<To>(0, dtype, {x.shape()[0], columns});
  kernels::for_each_range(context.parallel(), x.shape()[0], kCostPerElement * width, [&](kernels::Range rows, int) {
    convert(x.data<From>() + rows.begin * x.shape()[1], rows.size(), width, y + rows.begin * columns);
  });
}

void dequantize_rows(StepContext& context, RowFormat format) {
  const int64_t width = format.width_of(context.input(0));
  map_rows(context, format.functions().dequantize, width, DType::kFloat32, width);
}

void quantize_rows(StepContext& context, RowFormat format) {
  const int64_t width = context.input(0).shape()[1];
  require(format.bits == 8 || width % 2 == 0, "4-bit rows need an even number of columns, got ", width);
  require(width != 0, "cannot quantise rows with no columns");
  map_rows(context, format.functions().quantize, width, DType::kUint8,
           checked_add(width / (8 / format.bits), format.bits));
}

void gather_and_fuse_rows(StepContext& context) {
  constexpr int64_t kTrailerBytes = 2 * sizeof(float), kRowsAhead = 16;
  const Tensor &codes = context.input(0), &trailers = context.input(1);
  const int64_t width = codes.shape()[1], count = context.input(2).elements();
  const Shape expected{codes.shape()[0], 2};
  require(trailers.shape() == expected, "scales and minimums: expected shape ", expected, ", got ", trailers.shape());
  ArenaScratch scratch(context.arena());
  const int64_t* rows = checked_indices(context.input(2), expected[0], false, scratch);
  std::byte* y = context.allocate_output(0, DType::kUint8, {count, checked_add(width, kTrailerBytes)});
  kernels::for_each_range(context.parallel(), count, kCostPerRow + width, [&](kernels::Range range, int) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t later = rows[std::min(i + kRowsAhead, range.end - 1)];
      __builtin_prefetch(codes.data() + later * width);
      __builtin_prefetch(trailers.data() + later * kTrailerBytes);
      std::byte* row = y + i * (width + kTrailerBytes);
      std::memcpy(row, codes.data() + rows[i] * width, width);
      std::memcpy(row + width, trailers.data() + rows[i] * kTrailerBytes, kTrailerBytes);
    }
  });
}

std::unique_ptr<Step> make_gather_and_fuse_rows(StepSpec&) { return step_calling(gather_and_fuse_rows); }

template <auto kRun>
std::unique_ptr<Step> make_quantized(StepSpec& spec) {
  return step_calling(kRun, RowFormat::quantized(spec.attributes().integer("bits")));
}

const StepRegistration registrations[] = {{"EmbeddingBag", make_embedding_bag},
                                          {"GatherAndFuseRows", make_gather_and_fuse_rows},
                                          {"DequantizeRows", make_quantized<dequantize_rows>},
                                          {"QuantizeRows", make_quantized<quantize_rows>}};

}  // namespace
}  // namespace doppio
