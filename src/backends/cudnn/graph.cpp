// The only file that includes NVIDIA's front end, which is slow to compile. It builds the graphs
// that PyTorch builds, and like PyTorch takes the first engine that cuDNN's heuristic offers.
#include "backends/cudnn/graph.hpp"

#include <cudnn_frontend.h>

#include <cstring>

#include "backends/boundary.hpp"

namespace fmha::cudnn {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// The front end numbers its own tensors, such as the scale, from 1. Ours lie far above, because
// every call binds all of them, also those that the graph does not have.
enum Uid : std::int64_t { kQ = 1 << 20, kK, kV, kO, kLse, kDo, kDq, kDk, kDv };

struct Layout {
  Uid uid;
  std::int64_t batch, heads, rows, columns;
  fmha_strides strides;
};

void describe(fe::graph::Tensor_attributes& tensor, const Layout& layout) {
  const fmha_strides& strides = layout.strides;
  tensor.set_uid(layout.uid)
      .set_dim({layout.batch, layout.heads, layout.rows, layout.columns})
      .set_stride({strides.batch, strides.head, strides.row, strides.column});
  if (layout.uid == kLse) tensor.set_data_type(fe::DataType_t::FLOAT);
}

Tensor input(fe::graph::Graph& graph, const Layout& layout) {
  fe::graph::Tensor_attributes tensor;
  describe(tensor, layout);
  return graph.tensor(tensor);
}

void output(const Tensor& tensor, const Layout& layout) {
  describe(tensor->set_output(true), layout);
}

Layout lse_layout(const fmha_problem& p) {
  return {kLse, p.b, p.h, p.s, 1, {p.h * p.s, p.s, 1, 1}};
}

template <class Attributes>
Attributes attributes(const fmha_problem& problem, const DiagonalBand& band) {
  Attributes result;
  result.set_name("attention").set_attn_scale(static_cast<float>(problem.scale));
  if (band.bottom_right) result.set_diagonal_alignment(fe::DiagonalAlignment_t::BOTTOM_RIGHT);
  if (band.left_bound) result.set_diagonal_band_left_bound(*band.left_bound);
  if (band.right_bound) result.set_diagonal_band_right_bound(*band.right_bound);
  return result;
}

void add_attention(fe::graph::Graph& graph, const fmha_problem& p, const DiagonalBand& band) {
  graph
      .set_io_data_type(p.input_type == FMHA_BF16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const Tensor q = input(graph, {kQ, p.b, p.h, p.s, p.d, p.q});
  const Tensor k = input(graph, {kK, p.b, p.h_k, p.s_k, p.d, p.k});
  const Tensor v = input(graph, {kV, p.b, p.h_k, p.s_k, p.d_v, p.v});
  const Layout o_layout = {kO, p.b, p.h, p.s, p.d_v, p.o};

  if (p.direction == FMHA_FORWARD) {
    const auto [o, lse] = graph.sdpa(
        q, k, v,
        attributes<fe::graph::SDPA_attributes>(p, band).set_generate_stats(p.write_lse != 0));
    output(o, o_layout);
    if (p.write_lse != 0) output(lse, lse_layout(p));
    return;
  }

  const Tensor o = input(graph, o_layout);
  const Tensor d_o = input(graph, {kDo, p.b, p.h, p.s, p.d_v, p.d_o});
  const Tensor lse = input(graph, lse_layout(p));
  const auto [dq, dk, dv] = graph.sdpa_backward(
      q, k, v, o, d_o, lse, attributes<fe::graph::SDPA_backward_attributes>(p, band));
  output(dq, {kDq, p.b, p.h, p.s, p.d, p.dq});
  output(dk, {kDk, p.b, p.h_k, p.s_k, p.d, p.dk});
  output(dv, {kDv, p.b, p.h_k, p.s_k, p.d_v, p.dv});
}

void require(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string(call) + " gave " + cudnnGetErrorString(status) + ": " +
                           fe::detail::get_last_error_string_());
}

// Tells cuDNN's refusals from its failures.
void require(const fe::error_t& result, const char* step) {
  if (result.is_good()) return;
  std::string text = std::string("cuDNN, ") + step + ": " + result.err_msg;
  std::replace(text.begin(), text.end(), '\n', ' ');
  const bool refused = result.code == fe::error_code_t::GRAPH_NOT_SUPPORTED ||
                       result.code == fe::error_code_t::HEURISTIC_QUERY_FAILED ||
                       result.code == fe::error_code_t::GRAPH_EXECUTION_PLAN_CREATION_FAILED ||
                       text.find("CUDNN_STATUS_NOT_SUPPORTED") != std::string::npos;
  if (refused) throw backends::Unsupported(text);
  throw std::runtime_error(text);
}

}  // namespace

struct Graph::State {
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle{nullptr, cudnnDestroy};
  fe::graph::Graph graph;

  // What the last call bound. The front end adds its scalars and workspace slices to `pointers`.
  void* stream = nullptr;
  fmha_buffers buffers{};
  std::unordered_map<std::int64_t, void*> pointers;
};

Graph::Graph(const fmha_problem& problem, const DiagonalBand& band)
    : state_(std::make_unique<State>()) {
  cudnnHandle_t handle = nullptr;
  require(cudnnCreate(&handle), "cudnnCreate");
  state_->handle.reset(handle);

  fe::graph::Graph& graph = state_->graph;
  add_attention(graph, problem, band);
  require(graph.validate(), "checking the problem");
  require(graph.build_operation_graph(handle), "building the graph");
  require(graph.create_execution_plans({fe::HeurMode_t::A}), "listing engines");
  require(graph.check_support(), "choosing an engine");
  require(graph.build_plans(), "compiling the engine");
}

Graph::~Graph() = default;

std::string Graph::engine_name() const {
  std::string name;
  require(state_->graph.get_plan_name(name), "naming the engine");
  return name;
}

std::uint64_t Graph::workspace_bytes() const {
  std::int64_t bytes = 0;
  require(state_->graph.get_workspace_size(bytes), "sizing the workspace");
  return bytes;
}

void Graph::enqueue(const fmha_buffers& buffers, void* stream) {
  State& state = *state_;
  if (stream != state.stream) {
    require(cudnnSetStream(state.handle.get(), static_cast<cudaStream_t>(stream)),
            "cudnnSetStream");
    state.stream = stream;
  }
  if (std::memcmp(&buffers, &state.buffers, sizeof buffers) != 0) {
    state.pointers = {{kQ, const_cast<void*>(buffers.q)},
                      {kK, const_cast<void*>(buffers.k)},
                      {kV, const_cast<void*>(buffers.v)},
                      {kO, buffers.o},
                      {kLse, buffers.lse},
                      {kDo, const_cast<void*>(buffers.d_o)},
                      {kDq, buffers.dq},
                      {kDk, buffers.dk},
                      {kDv, buffers.dv}};
    state.buffers = buffers;
  }
  require(state.graph.execute(state.handle.get(), state.pointers, buffers.workspace), "launching");
}

}  // namespace fmha::cudnn
