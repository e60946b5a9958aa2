#include "reference/eigen/tile.hpp"

namespace fmha::reference {

void Operand::read(const Tensor& tensor, std::span<const Index> rows) {
  exact.resize(std::ssize(rows), tensor.columns);
  for (Index i = 0; i < exact.rows(); ++i) {
    tensor.read_row(rows[i], {0, tensor.columns}, exact.data() + i * tensor.columns);
  }
}

void Operand::read_and_narrow(const Tensor& tensor, std::span<const Index> rows, double unit) {
  read(tensor, rows);
  narrow = exact.unaryExpr([per_unit = 1 / unit](double x) { return narrow_element(x, per_unit); });
  squares = narrow.cwiseAbs2();
}

void dot_rows(double factor, const Matrix<double>& a, const Matrix<double>& b,
              Matrix<double>& out) {
  out.noalias() = factor * (a * b.transpose());
}

template <class T>
void add_product(const Matrix<T>& a, const Matrix<T>& b, Matrix<T>& sum) {
  sum.noalias() += a * b;
}

template <class T>
void add_transposed_product(const Matrix<T>& a, const Matrix<T>& b, Matrix<T>& sum) {
  sum.noalias() += a.transpose() * b;
}

template void add_product(const Matrix<float>&, const Matrix<float>&, Matrix<float>&);
template void add_product(const Matrix<double>&, const Matrix<double>&, Matrix<double>&);
template void add_transposed_product(const Matrix<float>&, const Matrix<float>&, Matrix<float>&);
template void add_transposed_product(const Matrix<double>&, const Matrix<double>&, Matrix<double>&);

void exponentiate(Matrix<double>& scores, Index row, Range visible, double offset, double rest) {
  auto seen = scores.row(row).segment(visible.begin, visible.size()).array();
  seen = (seen - offset - rest).max(kLeastLogWeight).min(0).exp();
}

}  // namespace fmha::reference
