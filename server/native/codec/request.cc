#include "codec/request.h"

#include <algorithm>
#include <numeric>

#include "codec/fields.h"

namespace doppio {
namespace {

using wire::delimited;

// To ignore one of these would be to give a wrong answer. Any other parameter is harmless.
constexpr struct {
  std::string_view key;
  std::string_view feature;
} kUnsupportedParameters[] = {
    {"classification", "classification"}, {"shared_memory_region", "shared memory"},
    {"sequence_id", "sequences"},         {"sequence_start", "sequences"},
    {"sequence_end", "sequences"},
};

void check_parameter(std::string_view map_entry) {
  std::string_view key;
  bool is_set = false;  // some clients spell "off" as zero, false or the empty string
  for (wire::Reader entry(map_entry); entry.next();) {
    if (entry.tag() == delimited(fields::map_entry::kKey)) key = entry.bytes();
    if (entry.tag() != delimited(fields::map_entry::kValue)) continue;
    for (wire::Reader value(entry.bytes()); value.next();) is_set |= value.scalar() || !value.bytes().empty();
  }
  for (const auto& unsupported : kUnsupportedParameters) {
    if (is_set && key == unsupported.key) {
      fail(Code::kUnsupported, "parameter '", key, "': this server does not support ", unsupported.feature);
    }
  }
}

// Interface::check would refuse the same, but in names that the client did not use.
void check_datatype(const InputHeader& header, std::span<const DType> allowed) {
  const DType sent = header.datatype->dtype;
  if (allowed.empty() || std::ranges::find(allowed, sent) != allowed.end()) return;
  const auto spell = [](DType dtype) {
    return std::string(datatype_of(dtype).name) + " (" + std::string(name_of(dtype)) + ")";
  };
  std::string expected;
  for (DType dtype : allowed) expected += (expected.empty() ? "" : " or ") + spell(dtype);
  fail(Code::kInvalidInput, "input '", header.name, "': expected ", expected, ", got ", spell(sent));
}

// The sizes of an empty tensor must not overflow either, or a step's strides would.
void check_sizes(const InputHeader& header) {
  int64_t extent = std::max<int64_t>(size_of(header.datatype->dtype), 1);
  for (int64_t size : header.shape) {
    require(size >= 0, "input '", header.name, "': expected sizes of 0 or more, got shape ", header.shape);
    require(!__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent), "input '", header.name,
            "': expected a size in bytes that fits 63 bits, got shape ", header.shape);
  }
}

}  // namespace

Route peek_route(std::string_view message) {
  Route route;
  for (wire::Reader request(message); request.next();) {
    if (request.tag() == delimited(fields::request::kModelName)) route.model_name = request.bytes();
    if (request.tag() == delimited(fields::request::kModelVersion)) route.model_version = request.bytes();
  }
  return route;
}

InferRequest::InferRequest(std::string_view message, const Interface& interface) : interface_(interface) {
  inputs_.reserve(interface.inputs().size());
  for (wire::Reader request(message); request.next();) {
    switch (request.tag()) {
      case delimited(fields::request::kId):
        id_ = request.bytes();
        break;
      case delimited(fields::request::kParameters):
        check_parameter(request.bytes());
        break;
      case delimited(fields::request::kInputs):
        add_input(request.bytes());
        break;
      case delimited(fields::request::kOutputs):
        add_output(request.bytes());
        break;
    }
  }
  if (!wire::is_utf8(id_)) wire::malformed("its id is not UTF-8");  // echoed, it would make the response unreadable
  if (outputs_.empty()) {
    outputs_.resize(interface.outputs().size());
    std::iota(outputs_.begin(), outputs_.end(), 0);
  }
  check_against_interface();
  attach_raw_contents(message);
}

void InferRequest::add_input(std::string_view message) {
  std::string_view name, datatype;
  Shape shape;
  size_t rank = 0;
  bool has_contents = false;
  for (wire::Reader tensor(message); tensor.next();) {
    switch (tensor.tag()) {
      case delimited(fields::tensor::kName):
        name = tensor.bytes();
        break;
      case delimited(fields::tensor::kDatatype):
        datatype = tensor.bytes();
        break;
      case delimited(fields::tensor::kShape):
      case wire::tag(fields::tensor::kShape, wire::Type::kVarint):
        tensor.for_each_scalar(wire::Type::kVarint, [&](uint64_t size) {
          if (++rank <= kMaxRank) shape.push_back(static_cast<int64_t>(size));
        });
        break;
      case delimited(fields::tensor::kParameters):
        check_parameter(tensor.bytes());
        break;
      case delimited(fields::tensor::kContents):
        has_contents |= !tensor.bytes().empty();
        break;
    }
  }
  const size_t index = interface_.input_index(name);
  require(std::ranges::find(inputs_, index, &Input::index) == inputs_.end(), "input '", name, "' was sent twice");
  require(rank <= kMaxRank, "input '", name, "': expected at most ", kMaxRank, " axes, got ", rank);
  inputs_.push_back({index, {name, &datatype_named(datatype, name), shape}, message, has_contents, std::nullopt});
  check_datatype(inputs_.back().header, interface_.inputs()[index].dtypes);
  check_sizes(inputs_.back().header);
}

void InferRequest::add_output(std::string_view message) {
  std::string_view name;
  for (wire::Reader output(message); output.next();) {
    if (output.tag() == delimited(fields::requested_output::kName)) name = output.bytes();
    if (output.tag() == delimited(fields::requested_output::kParameters)) check_parameter(output.bytes());
  }
  const size_t index = interface_.output_index(name);
  if (std::ranges::find(outputs_, index) == outputs_.end()) outputs_.push_back(index);
}

void InferRequest::check_against_interface() const {
  std::vector<Tensor> outlines(interface_.inputs().size());
  for (const Input& input : inputs_) {
    outlines[input.index] = Tensor::borrow(input.header.datatype->dtype, input.header.shape, nullptr, 0);
  }
  interface_.check(outlines);
}

void InferRequest::attach_raw_contents(std::string_view message) {
  size_t count = 0;
  for (wire::Reader request(message); request.next();) {
    if (request.tag() != delimited(fields::request::kRawInputContents)) continue;
    if (count < inputs_.size()) inputs_[count].raw = request.bytes();
    ++count;
  }
  if (count == 0) return;
  for (const Input& input : inputs_) {
    require(!input.has_contents, "input '", input.header.name,
            "': expected either contents or raw_input_contents for the whole request, got both");
  }
  require(count == inputs_.size(), "expected ", inputs_.size(),
          " entries in raw_input_contents, one for each input, got ", count);
}

std::vector<Tensor> InferRequest::inputs(Arena& arena) const {
  std::vector<Tensor> tensors(interface_.inputs().size());
  for (const Input& input : inputs_) {
    tensors[input.index] =
        input.raw ? from_raw(input.header, *input.raw, arena) : from_contents(input.header, input.message, arena);
  }
  return tensors;
}

}  // namespace doppio
