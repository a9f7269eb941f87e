#include <nanobind/stl/string_view.h>

#include <optional>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "codec/request.h"
#include "codec/response.h"

namespace doppio {
namespace {

// A peek costs by the field, not by the byte, but a message this long could be made of millions of fields.
constexpr size_t kPeekWithoutGilBytes = size_t{1} << 20;

nb::object lenient_text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace");
  if (!text) nb::raise_python_error();
  return nb::steal(text);
}

}  // namespace

void bind_codec(nb::module_& module) {
  module.attr("MAX_MESSAGE_BYTES") = kMaxMessageBytes;

  module.def("wire_datatype", [](std::string_view dtype) { return datatype_of(dtype_named(dtype)).name; });

  module.def("peek_route", [](const nb::bytes& request) {
    const std::string_view message(request.c_str(), request.size());
    std::optional<WithoutGil> released;
    if (message.size() >= kPeekWithoutGilBytes) released.emplace();
    const Route route = peek_route(message);
    released.reset();
    return nb::make_tuple(lenient_text(route.model_name), lenient_text(route.model_version));
  });
}

}  // namespace doppio
