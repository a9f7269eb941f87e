#include "codec/response.h"

#include "codec/fields.h"

namespace doppio {
namespace {

constexpr size_t kMaxFieldPrefixBytes = 6;  // a tag and a length

std::string describe(std::string_view name, const Tensor& tensor) {
  std::string shape, message;
  for (int64_t size : tensor.shape()) wire::put_varint(shape, size);
  wire::put_delimited(message, fields::tensor::kName, name);
  wire::put_delimited(message, fields::tensor::kDatatype, datatype_of(tensor.dtype()).name);
  wire::put_delimited(message, fields::tensor::kShape, shape);
  return message;
}

}  // namespace

std::string encode_response(const Route& route, const Interface& interface, const InferRequest& request,
                            std::span<const Tensor> outputs) {
  std::string response;
  wire::put_delimited(response, fields::response::kModelName, route.model_name);
  wire::put_delimited(response, fields::response::kModelVersion, route.model_version);
  if (!request.id().empty()) wire::put_delimited(response, fields::response::kId, request.id());

  size_t raw_bytes = 0;
  for (size_t index : request.outputs()) {
    const std::string& name = interface.outputs()[index];
    if (!outputs[index].present()) fail(Code::kInternal, "the run gave no value for output '", name, "'");
    wire::put_delimited(response, fields::response::kOutputs, describe(name, outputs[index]));
    raw_bytes += kMaxFieldPrefixBytes + outputs[index].size_bytes();
  }
  const size_t size_bytes = response.size() + raw_bytes;
  require(size_bytes <= kMaxMessageBytes, "the response would take ", size_bytes,
          " bytes, and a message holds at most ", kMaxMessageBytes);

  response.reserve(size_bytes);
  for (size_t index : request.outputs()) {
    const Tensor& tensor = outputs[index];
    wire::put_delimited(response, fields::response::kRawOutputContents, {tensor.data<char>(), tensor.size_bytes()});
  }
  return response;
}

}  // namespace doppio
