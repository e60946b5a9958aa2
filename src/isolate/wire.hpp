// Values as bytes, between two runs of the same executable. A struct is taken apart by the
// compiler, so a new field crosses with no change here, and one that cannot cross does not compile.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "isolate/bindings.hpp"

namespace fmha::isolate {

struct AnyField {
  template <class Field>
  operator Field() const;
};

// The most initialisers that the struct takes.
template <class Struct, class... Fields>
constexpr auto count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    static_assert(sizeof...(Fields) <= kMostFields, "raise most_fields in isolate/CMakeLists.txt");
    return FieldCount<sizeof...(Fields)>();
  }
}

// Walks a value in one fixed order. `Copy` moves each run of plain bytes to the wire, or from it.
template <class Copy>
class Walk {
 public:
  explicit Walk(Copy copy) : copy_(std::move(copy)) {}

  template <class Value>
  void operator()(Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
      copy_(&value, sizeof value);
    } else {
      static_assert(std::is_aggregate_v<Value>, "only plain values can cross to another process");
      std::apply([this](auto&... fields) { ((*this)(fields), ...); },
                 fields_of(value, count_fields<Value>()));
    }
  }

  void operator()(std::string& text) {
    text.resize(exchange(text.size()));
    copy_(text.data(), text.size());
  }

  template <class Item>
  void operator()(std::vector<Item>& items) {
    items.resize(exchange(items.size()));
    for (Item& item : items) (*this)(item);
  }

  template <class Item, std::size_t Count>
  void operator()(std::array<Item, Count>& items) {
    for (Item& item : items) (*this)(item);
  }

  template <class Item>
  void operator()(std::optional<Item>& item) {
    if (!exchange(item.has_value())) return item.reset();
    (*this)(item ? *item : item.emplace());
  }

  template <class... Kinds>
  void operator()(std::variant<Kinds...>& one) {
    const std::size_t index = exchange(one.index());
    std::size_t kind = 0;
    if (index != one.index())
      ((kind++ == index ? void(one.template emplace<Kinds>()) : void()), ...);
    std::visit([this](auto& value) { (*this)(value); }, one);
  }

  // Each side sets its own callbacks.
  template <class Signature>
  void operator()(std::function<Signature>& /*callback*/) {}

 private:
  template <class Plain>
  Plain exchange(Plain value) {
    (*this)(value);
    return value;
  }

  Copy copy_;
};

template <class Value>
std::string to_wire(Value value) {
  std::string bytes;
  Walk walk([&](void* data, std::size_t size) { bytes.append(static_cast<char*>(data), size); });
  walk(value);
  return bytes;
}

template <class Value>
Value from_wire(std::string_view bytes) {
  Value value{};
  Walk walk([&](void* data, std::size_t size) {
    if (size > bytes.size()) throw std::runtime_error("a message of the worker is cut short");
    std::memcpy(data, bytes.data(), size);
    bytes.remove_prefix(size);
  });
  walk(value);
  return value;
}

}  // namespace fmha::isolate
