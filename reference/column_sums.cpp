#include "reference/column_sums.hpp"

#include <algorithm>
#include <queue>
#include <utility>

namespace fmha::reference {
namespace {

// Neighbouring rows of an output have most terms in common, so only the others are read.
class RunningSums {
 public:
  explicit RunningSums(const Tensor& operand)
      : operand_(operand), row_(operand.columns), sums_(operand.columns) {}

  // Row `n` of the operand enters with a `change` of 1, and leaves with -1.
  void add(Index n, int change) {
    terms_ += change;
    operand_.read_row(n, {0, operand_.columns}, row_.data());
    for (Index c = 0; c < operand_.columns; ++c) {
      const double x = std::isfinite(row_[c]) ? row_[c] : 0;
      sums_[c].values += change * x;
      sums_[c].magnitudes += change * std::abs(x);
      sums_[c].squares += change * square(x);
      sums_[c].signs += x == 0 ? 0 : change * std::copysign(1.0, x);
    }
  }

  void show(Index row, const VisitSums& visit) const { visit(row, terms_, sums_); }

 private:
  const Tensor& operand_;
  Index terms_ = 0;
  std::vector<double> row_;
  std::vector<ColumnSum> sums_;
};

void visit_queries(const Layout& layout, std::span<const Head> group, Range queries,
                   RunningSums sums, const VisitSums& visit) {
  // Each is a key, and what is added from there on. They come in order.
  using Edges = std::vector<std::pair<Index, int>>;
  Edges entering, leaving, both;
  const std::size_t alike = layout.groups_see_alike() ? group.size() : 1;
  for (std::size_t member = 0; member < group.size(); member += alike) {
    const Head& head = group[member];
    for (Index i = queries.begin; i < queries.end; ++i) {
      std::swap(entering, leaving);
      for (auto& [key, change] : leaving) change = -change;
      entering.clear();
      layout.for_each_run(head, i, [&](Range run) {
        entering.insert(entering.end(), {{run.begin, 1}, {run.end, -1}});
      });
      both.resize(entering.size() + leaving.size());
      std::ranges::merge(entering, leaving, both.begin(), {}, &Edges::value_type::first,
                         &Edges::value_type::first);
      int change = 0;
      for (std::size_t n = 0; n + 1 < both.size(); ++n) {
        change += both[n].second;
        for (Index j = both[n].first; change != 0 && j < both[n + 1].first; ++j) {
          sums.add(head.key_row(j), change);
        }
      }
      for (const Head& one : group.subspan(member, alike)) sums.show(one.query_row(i), visit);
    }
  }
}

void visit_keys(const Layout& layout, std::span<const Head> group, RunningSums sums,
                const VisitSums& visit) {
  // A query enters at `rest.begin`, or leaves there if that is the end of its run.
  struct Turn {
    Range rest;
    const Head* head;
    Index query;

    bool operator<(const Turn& other) const { return rest.begin > other.rest.begin; }
  };
  const Index keys = group.front().visibility.s_k;
  std::priority_queue<Turn> turns;
  const auto await_run = [&](const Head& head, Index query, Index from) {
    const Range run = layout.first_run(head, query, from);
    if (run.size() > 0) turns.push({run, &head, query});
  };
  for (const Head& head : group) {
    for (Index i = 0; i < head.visibility.s; ++i) await_run(head, i, 0);
  }
  for (Index j = 0; j < keys; ++j) {
    while (!turns.empty() && turns.top().rest.begin == j) {
      const auto [rest, head, query] = turns.top();
      turns.pop();
      sums.add(head->query_row(query), rest.size() > 0 ? 1 : -1);
      if (rest.size() > 0) {
        turns.push({{rest.end, rest.end}, head, query});
      } else {
        await_run(*head, query, j);
      }
    }
    sums.show(group.front().key_row(j), visit);
  }
}

}  // namespace

void for_each_sum(const Setup& setup, Axis own, const Tensor& operand, const VisitSums& visit) {
  const Layout& layout = setup.layout;
  const bool any = operand.columns > 0 && layout.longest(own) > 0 && layout.group() > 0;
  if (!any) return;
  // The lists of neighbouring queries have little in common, so cutting them apart costs nothing.
  const bool apart = own == Axis::kQueries && layout.has_lists();
  const std::vector<Strip> strips = layout.strips(own, apart ? 16 : layout.longest(own));
  const Index heads = setup.k.heads;
  const Index elements = setup.q.element_count() + setup.k.element_count();
#pragma omp parallel for schedule(dynamic) if (elements > kParallelElements)
  for (Index n = 0; n < std::ssize(strips) * heads; ++n) {
    const auto [sequence, rows] = strips[n / heads];
    const std::vector<Head> group = layout.members(sequence, n % heads, {0, layout.group()});
    if (own == Axis::kQueries) {
      visit_queries(layout, group, rows, RunningSums(operand), visit);
    } else {
      visit_keys(layout, group, RunningSums(operand), visit);
    }
  }
}

}  // namespace fmha::reference
