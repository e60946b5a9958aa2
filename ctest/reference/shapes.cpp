// Draws the sizes and features of test problems.
#include <algorithm>
#include <random>

#include "sample.hpp"

namespace fmha::reference::testing {
namespace {

// Up to three sequences in each batch entry, with gaps, and in the reverse of their order.
std::vector<Sequence> draw_sequences(const Shape& shape, std::mt19937& random) {
  const auto up_to = [&](Index most) { return static_cast<Index>(random() % (most + 1)); };
  std::vector<Sequence> all;
  for (Index batch = 0; batch < shape.b; ++batch) {
    Sequence x = {.batch = batch};
    const Index empty = up_to(5);
    for (Index n = 0; n < 3; ++n) {
      const auto advance = [&](Index& first, Index& count, Index extent, bool none) {
        first = std::min(first + count + up_to(2), extent);
        const Index room = (extent - first) / (n == 0 ? 2 : 1);
        count = none ? 0 : room - up_to(room / 2);
      };
      advance(x.first_query, x.queries, shape.s, empty == n);
      advance(x.first_key, x.keys, shape.s_k, empty == n + 3);
      x.shift = shape.shift == 0 ? 0 : x.keys - x.queries;
      x.alibi_shift = x.keys - x.queries;
      all.insert(all.begin(), x);
    }
  }
  return all;
}

}  // namespace

Shape with_features(Shape shape, unsigned features, unsigned seed) {
  std::mt19937 random(seed);
  const auto has = [&](Feature feature) { return (features & feature) != 0; };
  if (has(kSequences)) shape.sequences = draw_sequences(shape, random);
  if (has(kCap)) shape.soft_cap = std::array{2.0, 30.0, 0.5}[seed % 3];
  if (has(kBias)) {
    shape.bias_owner = std::array{Owner::kEntry, Owner::kAll, Owner::kHead}[seed / 2 % 3];
    shape.masked_bias = seed % 5 < 3;
  }
  if (has(kAlibi)) {
    shape.slope_owner = seed % 7 < 4 ? Owner::kEntry : Owner::kHead;
    shape.alibi_shift = shape.s_k - shape.s;
  }
  if (has(kDropout)) shape.drop_256ths = std::array{51, 1, 128, 255}[seed % 4];
  shape.v_by_columns = random() % 2 == 0;
  return shape;
}

Shape with_mask(Shape shape, unsigned turn) {
  std::mt19937 random(turn);
  const auto size = [&](Index most) { return 1 + static_cast<Index>(random() % (most + 1)); };
  shape.pattern = static_cast<Pattern::Kind>(turn % 7);
  shape.pattern_a = size(shape.s_k / 3);
  shape.pattern_b = size(shape.s_k / 8) | 1;
  if (turn % 2 == 1) {
    shape.sink_keys = size(shape.s_k / 4);
    shape.left = size(shape.s_k / 4) - 1;
  }
  if (turn % 4 >= 2) shape.chunk = size(shape.s_k);
  shape.has_sinks = turn % 5 < 3;
  return shape;
}

std::vector<Shape> random_masked_shapes(int count, Index longest, Index widest) {
  std::vector<Shape> shapes = random_featured_shapes(count, longest, widest);
  const std::vector<Shape> plain = random_shapes(count, longest, widest);
  for (unsigned n = 0; n < shapes.size(); ++n) {
    shapes[n] = with_mask(n % 3 == 0 ? plain[n] : shapes[n], n);
  }
  return shapes;
}

std::vector<Shape> random_latent_shapes(int count, Index longest, Index widest) {
  std::vector<Shape> shapes = random_masked_shapes(count, longest, widest);
  const std::vector<Shape> featured = random_featured_shapes(count, longest, widest);
  for (Index n = 0; n < std::ssize(shapes); ++n) {
    Shape& shape = shapes[n];
    if (n % 5 < 2) shape = featured[n];
    if (n % 4 != 1) shape.topk = std::array{Index{1}, longest / 4, longest + 9}[n / 2 % 3];
    shape.v_in_k = n % 4 == 1 || n % 3 == 0;
    if (shape.v_in_k) shape.d_v = std::min(shape.d, shape.d_v);
  }
  return shapes;
}

std::vector<Shape> random_featured_shapes(int count, Index longest, Index widest) {
  std::vector<Shape> shapes = random_shapes(count, longest, widest);
  for (int n = 0; n < std::ssize(shapes); ++n) {
    shapes[n] = with_features(shapes[n], n < count ? kEveryFeature - n % 31 : kEveryFeature, n);
  }
  return shapes;
}

std::vector<Shape> random_shapes(int count, Index longest, Index widest) {
  std::mt19937 random(7);
  const auto up_to = [&](Index most) { return static_cast<Index>(random() % (most + 1)); };
  const auto length = [&] { return up_to(3) == 0 ? up_to(2) : up_to(longest); };
  const auto limit = [&] {
    return std::array<Index, 4>{-1, 0, up_to(longest), INT64_MAX}[up_to(3)];
  };
  std::vector<Shape> shapes(count);
  for (Shape& shape : shapes) {
    shape.element = up_to(1) == 0 ? Element::kFp16 : Element::kBf16;
    shape.b = 1 + up_to(1);
    shape.h_k = 1 + up_to(1);
    shape.h = shape.h_k * (1 + up_to(2));
    shape.s = length();
    shape.s_k = length();
    shape.d = 1 + up_to(widest - 1);
    shape.d_v = 1 + up_to(widest - 1);
    shape.scale = std::array{0.3, 0.1, -0.5, 2.0, 0.0}[up_to(4)];
    shape.shift = up_to(1) * (shape.s_k - shape.s);
    shape.left = limit();
    shape.right = limit();
  }
  shapes.insert(
      shapes.end(),
      {{.b = 0}, {.h = 0}, {.h = 0, .h_k = 0}, {.s = 0}, {.s_k = 0}, {.d = 0}, {.d_v = 0}});
  return shapes;
}

}  // namespace fmha::reference::testing
