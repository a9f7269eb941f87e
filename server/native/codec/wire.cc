#include "codec/wire.h"

#include "core/error.h"

namespace doppio::wire {
namespace {

constexpr int kMaxGroupDepth = 100;  // protobuf's own limit

}  // namespace

void malformed(std::string_view cause) { fail(Code::kInvalidInput, "the request is not valid protobuf: ", cause); }

bool Reader::next() {
  while (!rest_.empty()) {
    take_field();
    if (type() == Type::kGroupEnd) malformed("a group ends that never began");
    if (type() != Type::kGroupStart) return true;
    skip_group(1);
  }
  return false;
}

void Reader::take_field() {
  const uint64_t tag = take_varint(rest_);
  if (tag >> 3 == 0 || tag > UINT32_MAX) malformed("a field number is out of range");
  tag_ = static_cast<uint32_t>(tag);
  scalar_ = 0;
  bytes_ = {};
  switch (type()) {
    case Type::kVarint:
    case Type::kFixed32:
    case Type::kFixed64:
      scalar_ = take_scalar(rest_, type());
      return;
    case Type::kDelimited:
      bytes_ = take_bytes(rest_, take_varint(rest_));
      return;
    case Type::kGroupStart:
    case Type::kGroupEnd:
      return;
  }
  malformed("a field has an unknown wire type");
}

void Reader::skip_group(int depth) {
  if (depth > kMaxGroupDepth) malformed("groups are nested too deeply");
  const uint32_t group = field();
  for (take_field(); type() != Type::kGroupEnd || field() != group; take_field()) {
    if (type() == Type::kGroupEnd) malformed("a group ends that never began");
    if (type() == Type::kGroupStart) skip_group(depth + 1);
  }
}

void put_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void put_delimited(std::string& out, uint32_t field, std::string_view bytes) {
  put_varint(out, delimited(field));
  put_varint(out, bytes.size());
  out.append(bytes);
}

bool is_utf8(std::string_view text) {
  constexpr uint32_t kSmallestOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<uint8_t>(text[at++]);
    const size_t length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4 || length - 1 > text.size() - at) return false;
    uint32_t point = lead & (0x7f >> length);
    for (const size_t end = at + length - 1; at < end; ++at) {
      if ((text[at] & 0xc0) != 0x80) return false;
      point = point << 6 | (text[at] & 0x3f);
    }
    if (point < kSmallestOfLength[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000)) return false;
  }
  return true;
}

}  // namespace doppio::wire
