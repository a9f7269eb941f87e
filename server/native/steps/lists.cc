// GatherSpans, PadSpans and SpreadLists, for any type but strings.
#include <cstring>

#include "kernels/cpu/partition.h"
#include "steps/arena_scratch.h"
#include "steps/function_step.h"
#include "steps/indices.h"
#include "steps/strided.h"

namespace doppio {
namespace {

constexpr double kCostPerList = 32;

// `leading`, then the axes of x after the first.
Shape with_rows_of(const Tensor& x, Shape leading) {
  for (int axis = 1; axis < x.rank(); ++axis) leading.push_back(x.shape()[axis]);
  return leading;
}

// The first three operands, checked.
class Spans {
 public:
  Spans(const StepContext& context, kernels::Scratch& scratch)
      : count(context.input(2).elements()),
        row_bytes(row_bytes_of(context.input(0))),
        offsets(checked_offsets(context.input(2), scratch)),
        starts_(copied_as_int64(context.input(1), scratch)),
        data_(context.input(0).data()) {
    const int64_t rows = context.input(0).shape()[0], start_count = context.input(1).elements();
    require(start_count == count, "number of starts: expected ", count, ", got ", start_count);
    for (int64_t i = 0; i < count; ++i) {
      if (length(i) > 0 && (starts_[i] < 0 || starts_[i] > rows - length(i))) {
        fail(Code::kInvalidInput, "cannot take ", length(i), " rows from ", starts_[i], " of ", rows);
      }
    }
  }

  int64_t length(int64_t i) const { return offsets[i + 1] - offsets[i]; }

  void copy(int64_t i, std::byte* to) const {
    if (length(i) > 0) std::memcpy(to, data_ + starts_[i] * row_bytes, length(i) * row_bytes);
  }

  const int64_t count, row_bytes;
  const int64_t* const offsets;

 private:
  const int64_t* const starts_;
  const std::byte* const data_;
};

// Calls `fn(lists)` for ranges of the lists that make up a result of so many bytes, unless there are none.
template <typename Fn>
void for_lists(StepContext& context, int64_t lists, int64_t result_bytes, const Fn& fn) {
  if (result_bytes == 0) return;
  kernels::for_each_range(context.parallel(), lists, kCostPerList + kCostPerByte * result_bytes / lists,
                          [&](kernels::Range range, int) { fn(range); });
}

void gather_spans(StepContext& context) {
  const Tensor& x = context.input(0);
  ArenaScratch scratch(context.arena());
  const Spans spans(context, scratch);
  const int64_t total = spans.offsets[spans.count];
  std::byte* y = context.allocate_output(0, x.dtype(), with_rows_of(x, {total}));
  for_lists(context, spans.count, total * spans.row_bytes, [&](kernels::Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) spans.copy(i, y + spans.offsets[i] * spans.row_bytes);
  });
}

void pad_spans(StepContext& context) {
  const Tensor &x = context.input(0), &filler = context.input(4);
  const int64_t width = *context.input(3).data<int64_t>();
  ArenaScratch scratch(context.arena());
  const Spans spans(context, scratch);
  for (int64_t i = 0; i < spans.count; ++i) {
    require(spans.length(i) <= width, "a list of ", spans.length(i), " does not fit in ", width);
  }
  const Shape shape = with_rows_of(x, {spans.count, width});
  std::byte* y = context.allocate_output(0, x.dtype(), shape);
  const int64_t element_bytes = filler.size_bytes();
  for_lists(context, spans.count, shape.elements() * element_bytes, [&](kernels::Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      std::byte* list = y + i * width * spans.row_bytes;
      spans.copy(i, list);
      if (spans.length(i) == width) continue;
      fill_with_copies(list + spans.length(i) * spans.row_bytes, filler.data(), element_bytes,
                       (width - spans.length(i)) * spans.row_bytes / element_bytes);
    }
  });
}

void spread_lists(StepContext& context, bool has_spare) {
  const Tensor &values = context.input(2), &fallback = context.input(4);
  const int64_t lists = context.input(0).elements(), width = *context.input(3).data<int64_t>();
  Shape expected{context.input(1).elements()};
  for (int64_t size : fallback.shape()) expected.push_back(size);
  require(values.shape() == expected, "values: expected shape ", expected, ", got ", values.shape());
  const Shape shape = with_rows_of(values, {lists, width});
  std::byte* y = context.allocate_output(0, values.dtype(), shape);
  ArenaScratch scratch(context.arena());
  const int64_t* offsets = offsets_into(context.input(1), context.input(0), "indices", scratch);
  const int64_t* columns = checked_indices(context.input(1), checked_add(width, has_spare), false, scratch);

  for_lists(context, lists, shape.elements() * size_of(values.dtype()), [&](kernels::Range range) {
    with_constant_size(fallback.size_bytes(), [&](auto size) {
      fill_with_copies(y + range.begin * width * size, fallback.data(), size, range.size() * width);
      const std::byte* from = values.data();
      for (int64_t list = range.begin; list < range.end; ++list) {
        std::byte* row = y + list * width * size;
        for (int64_t i = offsets[list], end = offsets[list + 1]; i < end; ++i) {
          if (columns[i] < width) std::memcpy(row + columns[i] * size, from + i * size, size);
        }
      }
    });
  });
}

template <auto kRun>
std::unique_ptr<Step> make_spans(StepSpec& spec) {
  return spec.input(0).dtype == DType::kString ? nullptr : step_calling(kRun);
}

std::unique_ptr<Step> make_spread_lists(StepSpec& spec) {
  if (spec.input(2).dtype == DType::kString) return nullptr;
  return step_calling(spread_lists, spec.attributes().flag("has_spare"));
}

const StepRegistration registrations[] = {
    {"GatherSpans", make_spans<gather_spans>}, {"PadSpans", make_spans<pad_spans>}, {"SpreadLists", make_spread_lists}};

}  // namespace
}  // namespace doppio
