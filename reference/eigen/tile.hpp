// Tiles of tensors as Eigen matrices, and the operations on them that are slow to compile.
#pragma once

#include <Eigen/Core>
#include <span>

#include "reference/setup.hpp"

namespace fmha::reference {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Some rows of a dense array that has `columns` columns.
template <class T>
Eigen::Map<Matrix<T>> rows_of(T* data, Index first, Index count, Index columns) {
  return {data + first * columns, count, columns};
}

// Rows of an input: exact for the values, narrow and squared for the variances.
struct Operand {
  void read(const Tensor& tensor, std::span<const Index> rows);
  void read_and_narrow(const Tensor& tensor, std::span<const Index> rows, double unit);

  Matrix<double> exact;
  Matrix<float> narrow, squares;
};

// out = factor a b^T
void dot_rows(double factor, const Matrix<double>& a, const Matrix<double>& b, Matrix<double>& out);

// sum += a b
template <class T>
void add_product(const Matrix<T>& a, const Matrix<T>& b, Matrix<T>& sum);

// sum += a^T b
template <class T>
void add_transposed_product(const Matrix<T>& a, const Matrix<T>& b, Matrix<T>& sum);

// Replaces the `visible` scores of one row by exp(score - offset - rest).
void exponentiate(Matrix<double>& scores, Index row, Range visible, double offset, double rest = 0);

}  // namespace fmha::reference
