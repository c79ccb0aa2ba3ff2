//===- ProgramFile.cpp - Reads and writes .demi files ---------------------===//
//
// A file is a header, the description and the data, with a checksum for each.
// See docs/program-format.md.
//
//===----------------------------------------------------------------------===//

#include "runtime/format/ProgramFile.h"

#include "runtime/format/Error.h"
#include "runtime/format/FileDescriptor.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"
#include "runtime/format/Validation.h"
#include "runtime/format/Versions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fcntl.h>
#include <sys/stat.h>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace demi {
namespace {

constexpr std::array<char, 8> magic = {'D',  'E',  'M',    'I',
                                       '\r', '\n', '\x1a', '\0'};

struct Header {
  // Every version starts with these two.
  std::array<char, 8> magic;
  uint64_t version;
  /// A multiple of the header's size, so that the data is aligned in the file.
  uint64_t descriptionBytes;
  uint64_t dataBytes;
  uint64_t descriptionChecksum;
  uint64_t dataChecksum;
  uint64_t reserved;
  /// Of the fields above.
  uint64_t headerChecksum;
};
static_assert(sizeof(Header) == 64 &&
              std::endian::native == std::endian::little);

/// FlatBuffers' verifier checks the alignment of a vector's length, and not
/// that of elements wider than the length.
struct AlignmentCheck {
  static bool passes(const flatbuffers::Vector<int64_t> *list) {
    return !list || list->empty() ||
           reinterpret_cast<uintptr_t>(list->Data()) % alignof(int64_t) == 0;
  }
  template <typename Table>
  static bool
  passes(const flatbuffers::Vector<flatbuffers::Offset<Table>> *list) {
    return !list ||
           std::all_of(list->begin(), list->end(),
                       [](const Table *table) { return passes(table); });
  }
  template <typename Table>
    requires requires(const Table *table) { table->buffer(); }
  static bool passes(const Table *table) {
    return passes(table->buffer());
  }
  static bool passes(const format::Buffer *buffer) {
    return !buffer || passes(buffer->shape());
  }
  static bool passes(const format::Window *window) {
    return !window ||
           (passes(window->strides()) && passes(window->dilations()) &&
            passes(window->pads_begin()) && passes(window->pads_end()));
  }
  static bool passes(const format::Launch *launch) {
    const format::Convolution *convolution = launch->operation_as_Convolution();
    const format::Pool *pool = launch->operation_as_Pool();
    return passes(launch->inputs()) && passes(launch->outputs()) &&
           (!convolution || passes(convolution->window())) &&
           (!pool || (passes(pool->window()) && passes(pool->kernel())));
  }
  static bool passes(const format::Entry *entry) {
    return passes(entry->inputs()) && passes(entry->outputs()) &&
           passes(entry->index_checks()) && passes(entry->launches());
  }
  static bool passes(const format::Description *description) {
    return passes(description->variables()) && passes(description->entries());
  }
};

class Reader {
public:
  explicit Reader(const std::filesystem::path &path)
      // Without O_NONBLOCK, opening a pipe would wait for a writer.
      : name(path.string()),
        file(open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}

  Program read();
  bool startsWithMagic();

private:
  [[noreturn]] void fail(const std::string &problem) const {
    throw Error(escaped(name) + ": " + problem);
  }
  [[noreturn]] void failToRead() const {
    fail("cannot read the program: " + std::generic_category().message(errno));
  }
  [[noreturn]] void failAsDamaged(const std::string &problem) const {
    fail("the program is damaged: " + problem +
         "\nnote: copy the file again, or compile the model again");
  }
  void readExactly(std::span<std::byte> bytes);
  Header readHeader();
  std::vector<std::byte> readSection(uint64_t size, uint64_t expectedChecksum,
                                     const std::string &section);

  std::string name;
  FileDescriptor file;
};

} // namespace

static uint64_t checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

static uint64_t checksum(const Header &header) {
  return XXH3_64bits(&header, offsetof(Header, headerChecksum));
}

/// What a file that is not a program seems to be, and the way out.
static std::string describeForeignFile(std::string_view start) {
  if (start.starts_with("version https://git-lfs"))
    return " but a Git LFS pointer\nnote: fetch the file with 'git lfs pull'";
  if (start.starts_with("<"))
    return " but an HTML or XML page\nnote: download the file again";
  std::string found;
  if (start.starts_with("PK\x03\x04"))
    found = " but a zip archive, such as a PyTorch checkpoint or an .npz file";
  else if (start.size() > 8 && start[7] == '\0' && start[8] == '{')
    found = " but a safetensors file";
  else if (start.starts_with('\x08'))
    found = ", and looks like an ONNX model";
  return found + "\nnote: 'demi compile' makes a program from an ONNX model";
}

bool Reader::startsWithMagic() {
  std::array<char, magic.size()> start = {};
  return pread(file.get(), start.data(), start.size(), 0) ==
             std::ssize(start) &&
         start == magic;
}

void Reader::readExactly(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::read(file.get(), bytes.data(), bytes.size());
    if (count > 0)
      bytes = bytes.subspan(count);
    else if (count == 0)
      fail("the file shrank while it was being read");
    else if (errno != EINTR)
      failToRead();
  }
}

Header Reader::readHeader() {
  struct stat status = {};
  if (!file.isOpen() || fstat(file.get(), &status) != 0)
    failToRead();
  if (!S_ISREG(status.st_mode))
    fail(S_ISDIR(status.st_mode) ? "this is a folder, not a demi program"
                                 : "a program must be a plain file");
  uint64_t fileBytes = status.st_size;
  if (fileBytes == 0)
    fail("the file is empty");

  Header header = {};
  std::span bytes = std::as_writable_bytes(std::span(&header, 1))
                        .first(std::min<uint64_t>(fileBytes, sizeof header));
  readExactly(bytes);
  std::string_view start(reinterpret_cast<char *>(bytes.data()), bytes.size());
  if (!std::string_view(magic.data(), magic.size())
           .starts_with(start.substr(0, magic.size())))
    fail("this is not a demi program" + describeForeignFile(start));
  if (fileBytes < sizeof header)
    failAsDamaged("it is truncated inside its header");
  // Later versions keep this checksum, which tells them from damage.
  if (header.headerChecksum != checksum(header))
    failAsDamaged("its header does not match its checksum (format version " +
                  std::to_string(header.version) + ")");
  if (header.version < firstVersion || header.version > latestVersion)
    fail("the program has format version " + std::to_string(header.version) +
         ", and this demi reads up to version " +
         std::to_string(latestVersion) +
         "\nnote: use a newer demi, or compile the model with this one");

  uint64_t rest = fileBytes - sizeof header;
  if (header.descriptionBytes > rest ||
      header.dataBytes > rest - header.descriptionBytes)
    failAsDamaged("it is truncated after " + std::to_string(fileBytes) +
                  " bytes");
  if (header.descriptionBytes + header.dataBytes < rest)
    failAsDamaged("it has extra bytes at its end");
  if (header.descriptionBytes >= FLATBUFFERS_MAX_BUFFER_SIZE)
    failAsDamaged("its description is too large");
  return header;
}

std::vector<std::byte> Reader::readSection(uint64_t size,
                                           uint64_t expectedChecksum,
                                           const std::string &section) {
  std::vector<std::byte> bytes(size);
  readExactly(bytes);
  if (checksum(bytes) != expectedChecksum)
    failAsDamaged("its " + section + " does not match its checksum");
  return bytes;
}

Program Reader::read() {
  Header header = readHeader();
  std::vector<std::byte> packed = readSection(
      header.descriptionBytes, header.descriptionChecksum, "description");
  flatbuffers::Verifier::Options limits;
  // More tables than fit would be shared ones, which unpacking multiplies.
  limits.max_tables = packed.size() / sizeof(flatbuffers::soffset_t);
  flatbuffers::Verifier verifier(reinterpret_cast<uint8_t *>(packed.data()),
                                 packed.size(), limits);
  if (!format::VerifyDescriptionBuffer(verifier) ||
      !AlignmentCheck::passes(format::GetDescription(packed.data())))
    failAsDamaged("its description is malformed");

  Program program;
  format::GetDescription(packed.data())->UnPackTo(&program.description);
  program.data = readSection(header.dataBytes, header.dataChecksum, "data");
  validate(program, name);
  return program;
}

Program readProgram(const std::filesystem::path &path) {
  return Reader(path).read();
}

bool isProgramFile(const std::filesystem::path &path) {
  std::error_code error;
  return is_regular_file(path, error) && Reader(path).startsWithMagic();
}

void writeProgram(const Program &program, const std::filesystem::path &path) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Description::Pack(builder, &program.description));
  std::span bytes =
      std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  std::vector<std::byte> packed(bytes.begin(), bytes.end());
  packed.resize((packed.size() + sizeof(Header) - 1) / sizeof(Header) *
                sizeof(Header));

  Header header = {.magic = magic,
                   .version = findOldestVersion(program.description),
                   .descriptionBytes = packed.size(),
                   .dataBytes = program.data.size(),
                   .descriptionChecksum = checksum(packed),
                   .dataChecksum = checksum(program.data),
                   .reserved = 0,
                   .headerChecksum = 0};
  header.headerChecksum = checksum(header);
  OutputFile(path)
      .write(std::as_bytes(std::span(&header, 1)))
      .write(packed)
      .write(program.data)
      .commit();
}

} // namespace demi
