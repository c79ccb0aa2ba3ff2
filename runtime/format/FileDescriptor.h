//===- FileDescriptor.h - An open file, closed on scope exit ----*- C++ -*-===//

#ifndef DEMI_RUNTIME_FORMAT_FILEDESCRIPTOR_H
#define DEMI_RUNTIME_FORMAT_FILEDESCRIPTOR_H

#include <unistd.h>

namespace demi {

class FileDescriptor {
public:
  /// Takes the result of a call such as `open`, which may have failed.
  explicit FileDescriptor(int number) : number(number) {}
  FileDescriptor(const FileDescriptor &) = delete;
  FileDescriptor &operator=(const FileDescriptor &) = delete;
  ~FileDescriptor() {
    if (isOpen())
      close(number);
  }

  bool isOpen() const { return number >= 0; }
  int get() const { return number; }

private:
  int number;
};

} // namespace demi

#endif // DEMI_RUNTIME_FORMAT_FILEDESCRIPTOR_H
