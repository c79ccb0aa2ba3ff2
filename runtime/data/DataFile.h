//===- DataFile.h - Named arrays in any supported format --------*- C++ -*-===//

#ifndef DEMI_RUNTIME_DATA_DATAFILE_H
#define DEMI_RUNTIME_DATA_DATAFILE_H

#include "runtime/data/Array.h"

#include <filesystem>

namespace demi {

/// An `.npz`, a `.safetensors`, a folder of `.npy` files, one such file, or the
/// weights in a checkpoint. The contents tell which, not the name. Functions
/// throw `demi::Error`.
class DataFile {
public:
  explicit DataFile(std::filesystem::path path);
  /// Arrays that are in memory, by `origin.name`. Messages call them `name`.
  DataFile(std::string name, std::span<const Array> arrays);

  const std::filesystem::path &path() const { return location; }
  /// Every file that holds an array.
  const std::vector<std::filesystem::path> &files() const { return members; }

  bool contains(const std::string &name) const {
    return catalog.contains(name);
  }
  /// The arrays of these names, which live as long as this object.
  std::vector<const Array *> require(const std::vector<std::string> &names);
  /// The arrays that `names` leaves out.
  std::vector<std::string>
  namesOtherThan(const std::vector<std::string> &names) const;

private:
  void addNpyFile(const std::filesystem::path &file);
  void openFolder();
  void openFile();

  std::filesystem::path location;
  std::vector<std::filesystem::path> members;
  Catalog catalog;
  std::map<std::string, Array> loaded;
};

/// As in "'a', 'b' and 'c'". A long list is cut short.
std::string formatNames(const std::vector<std::string> &names);

} // namespace demi

#endif // DEMI_RUNTIME_DATA_DATAFILE_H
