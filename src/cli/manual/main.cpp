// fmha_manual_writer DIRECTORY
#include <filesystem>
#include <fstream>
#include <iostream>

#include "cli/manual/manual.hpp"

namespace {

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path);
  file << text;
  file.close();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: fmha_manual_writer DIRECTORY\n";
    return 1;
  }
  try {
    const std::filesystem::path directory = argv[1];
    std::filesystem::create_directories(directory);
    write_file(directory / "fmha_bench.1", fmha::manual::man_page());
    write_file(directory / "fmha_bench.bash", fmha::manual::bash_completion());
    write_file(directory / "_fmha_bench", fmha::manual::zsh_completion());
  } catch (const std::exception& error) {
    std::cerr << "error: the manual cannot be written to " << argv[1] << ": " << error.what()
              << '\n';
    return 1;
  }
}
