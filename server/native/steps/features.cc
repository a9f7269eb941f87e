// HashIds, MergeLists and SearchColumns.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/cpu/partition.h"
#include "steps/arena_scratch.h"
#include "steps/function_step.h"
#include "steps/indices.h"

namespace doppio {
namespace {

constexpr double kHashCost = 32, kSearchCost = 64;

template <typename Id>
void hash_ids(StepContext& context, int64_t seed, int64_t modulo) {
  using Bits = std::make_unsigned_t<Id>;
  const Tensor& input = context.input(0);
  const Id* ids = input.data<Id>();
  Id* hashes = context.allocate_output<Id>(0, input.dtype(), input.shape());
  const Bits start = static_cast<Bits>(seed) * 0xDEADBEEF;
  kernels::for_each_range(context.parallel(), input.elements(), kHashCost, [&](kernels::Range range, int) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      Bits hash = start, id = ids[i];
      for (size_t byte = 0; byte < sizeof(Id); ++byte, id >>= 8) hash = hash * 65537 + static_cast<int8_t>(id);
      const Id remainder = static_cast<Id>(hash) % static_cast<Id>(modulo);
      hashes[i] = remainder < 0 ? remainder + modulo : remainder;
    }
  });
}

template <typename Id>
void merge_lists(StepContext& context) {
  const int sources = context.input_count() / 2;
  const int64_t rows = context.input(0).elements();
  ArenaScratch scratch(context.arena());
  const int64_t** offsets = scratch.allocate<const int64_t*>(sources);
  int64_t most = 0;
  for (int source = 0; source < sources; ++source) {
    const Tensor &lengths = context.input(2 * source), &ids = context.input(2 * source + 1);
    require(lengths.elements() == rows, "number of lengths: expected ", rows, ", got ", lengths.elements());
    offsets[source] = offsets_into(ids, lengths, "ids", scratch);
    most += ids.elements();
  }
  require(most <= std::numeric_limits<int32_t>::max(), "too many ids for int32 lengths: ", most);

  int32_t* merged_lengths = context.allocate_output<int32_t>(0, DType::kInt32, {rows});
  Tensor merged = Tensor::allocate(context.arena(), context.input(1).dtype(), {most});
  Id* end = merged.mutable_data<Id>();
  for (int64_t row = 0; row < rows; ++row) {
    Id* const begin = end;
    for (int source = 0; source < sources; ++source) {
      const Id* ids = context.input(2 * source + 1).data<Id>();
      end = std::copy(ids + offsets[source][row], ids + offsets[source][row + 1], end);
    }
    std::sort(begin, end);
    end = std::unique(begin, end);
    merged_lengths[row] = static_cast<int32_t>(end - begin);
  }
  context.set_output(1, merged.part(0, {end - merged.data<Id>()}));
}

// A binary search whose steps do not depend on the data, so none is mispredicted.
template <bool kInclusive>
int64_t count_below(const float* boundaries, int64_t count, float x) {
  const auto is_below = [x](float boundary) { return kInclusive ? !(x < boundary) : boundary < x; };
  if (count == 0) return 0;
  int64_t first = 0;
  for (; count > 1; count -= count / 2) first += is_below(boundaries[first + count / 2 - 1]) * (count / 2);
  return first + is_below(boundaries[first]);
}

template <bool kInclusive>
void search_columns(StepContext& context) {
  const Tensor &x = context.input(0), &lengths = context.input(1);
  const int64_t columns = lengths.elements();
  require(x.shape()[1] == columns, "number of columns: expected ", columns, ", got ", x.shape()[1]);
  ArenaScratch scratch(context.arena());
  const int64_t* offsets = offsets_into(context.input(2), lengths, "boundaries", scratch);
  const float *elements = x.data<float>(), *boundaries = context.input(2).data<float>();
  for (int64_t column = 0; column < columns; ++column) {
    bool ascend = true;
    for (int64_t i = offsets[column] + 1; i < offsets[column + 1]; ++i) ascend &= boundaries[i - 1] <= boundaries[i];
    require(ascend, "the boundaries of column ", column, " do not ascend");
  }
  int64_t* counts = context.allocate_output<int64_t>(0, DType::kInt64, x.shape());
  if (columns == 0) return;
  kernels::for_each_range(context.parallel(), x.shape()[0], kSearchCost * columns, [&](kernels::Range rows, int) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t first = offsets[column], count = offsets[column + 1] - first;
      for (int64_t i = rows.begin * columns + column; i < rows.end * columns; i += columns) {
        counts[i] = count_below<kInclusive>(boundaries + first, count, elements[i]);
      }
    }
  });
}

std::unique_ptr<Step> make_hash_ids(StepSpec& spec) {
  const Attributes& fields = spec.attributes();
  return step_calling(spec.input(0).dtype == DType::kInt32 ? hash_ids<int32_t> : hash_ids<int64_t>,
                      fields.integer("seed"), fields.integer("modulo"));
}

std::unique_ptr<Step> make_merge_lists(StepSpec& spec) {
  return step_calling(spec.input(1).dtype == DType::kInt32 ? merge_lists<int32_t> : merge_lists<int64_t>);
}

std::unique_ptr<Step> make_search_columns(StepSpec& spec) {
  return step_calling(spec.attributes().flag("inclusive") ? search_columns<true> : search_columns<false>);
}

const StepRegistration registrations[] = {
    {"HashIds", make_hash_ids}, {"MergeLists", make_merge_lists}, {"SearchColumns", make_search_columns}};

}  // namespace
}  // namespace doppio
