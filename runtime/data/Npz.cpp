//===- Npz.cpp - NumPy's zip archive of arrays ----------------------------===//

#include "runtime/data/Npz.h"

#include "runtime/data/Npy.h"
#include "runtime/format/Error.h"
#include "runtime/format/OutputFile.h"
#include "runtime/format/Text.h"

#include <algorithm>
#include <unistd.h>
#include <zip.h>

namespace fs = std::filesystem;

namespace demi {
namespace {

template <typename T, auto release>
using Handle = std::unique_ptr<T, decltype([](T *held) { release(held); })>;
using Source = Handle<zip_source_t, zip_source_free>;
using Archive = Handle<zip_t, zip_discard>;
using Member = Handle<zip_file_t, zip_fclose>;

constexpr std::string_view suffix = ".npy";
constexpr size_t pieceBytes = 1 << 20;
/// A larger stored array goes unverified, as that would read all of it.
constexpr uint64_t maxVerifiedBytes = 1 << 28;

Source sourceOver(std::span<const std::byte> bytes) {
  Source source(
      zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source)
    throw std::bad_alloc();
  return source;
}

/// Null on failure, with libzip's reason in `fault`.
Archive openArchive(const Source &source, int flags, std::string &fault) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  if (archive)
    zip_source_keep(source.get());
  else
    fault = zip_error_strerror(&error);
  zip_error_fini(&error);
  return archive;
}

/// The bytes of one member, from its start.
class MemberStream {
public:
  MemberStream(zip_t *archive, uint64_t index, const ArrayOrigin &origin)
      : member(zip_fopen_index(archive, index, 0)), origin(origin) {
    if (!member)
      origin.refuse(std::string("cannot be unpacked: ") +
                    zip_strerror(archive));
  }

  void read(std::span<std::byte> into) {
    while (!into.empty()) {
      size_t count = readSome(into);
      if (count == 0)
        origin.refuse("is truncated");
      into = into.subspan(count);
    }
  }

  /// libzip compares the checksum when it meets the end.
  void verify() {
    std::vector<std::byte> piece(pieceBytes);
    while (readSome(piece) > 0)
      ;
  }

private:
  size_t readSome(std::span<std::byte> into) {
    zip_int64_t count = zip_fread(member.get(), into.data(), into.size());
    if (count < 0)
      origin.refuse(std::string("is corrupt: ") +
                    zip_file_strerror(member.get()));
    return count;
  }

  Member member;
  const ArrayOrigin &origin;
};

class NpzReader {
public:
  NpzReader(const fs::path &path, std::shared_ptr<const MappedFile> mapping)
      : file(std::move(mapping)), source(sourceOver(file->bytes())) {
    std::string fault;
    archive = openArchive(source, ZIP_RDONLY, fault);
    if (!archive)
      throw Error(escaped(path.string()) +
                  ": the .npz file is truncated or corrupt (" + fault + ")");
  }

  uint64_t size() const { return zip_get_num_entries(archive.get(), 0); }

  std::string_view nameAt(uint64_t index) const {
    const char *name = zip_get_name(archive.get(), index, ZIP_FL_ENC_GUESS);
    return name ? name : "";
  }

  Array read(uint64_t index, const ArrayOrigin &origin) const {
    MemberStream stream(archive.get(), index, origin);
    zip_stat_t status;
    zip_stat_init(&status);
    zip_stat_index(archive.get(), index, 0, &status);
    std::vector<std::byte> start(
        std::min<uint64_t>(status.size, maxNpyHeaderBytes));
    stream.read(start);
    NpyHeader header = parseNpyHeader(origin, start, status.size);
    if (status.comp_method != ZIP_CM_STORE)
      return unpack(header, start, stream);

    // libzip does not tell where a member starts, but it has just read from it.
    uint64_t offset = zip_source_tell(source.get()) - start.size();
    std::span<const std::byte> all = file->bytes();
    if (offset > all.size() || status.size > all.size() - offset)
      origin.refuse("is truncated");
    if (!std::ranges::equal(start, all.subspan(offset, start.size())))
      return unpack(header, start, stream);
    if (status.size <= maxVerifiedBytes) {
      stream.verify();
      MappedFile::evict(all.subspan(offset, status.size));
    }
    header.array.bytes =
        all.subspan(offset + header.dataOffset, header.dataBytes);
    header.array.owner = file;
    header.array.isMapped = true;
    return header.array;
  }

private:
  static Array unpack(NpyHeader header, std::span<const std::byte> start,
                      MemberStream &stream) {
    size_t size = header.dataOffset + header.dataBytes;
    if (size / getpagesize() > static_cast<size_t>(sysconf(_SC_PHYS_PAGES)))
      header.array.origin.refuse(
          "unpacks to " + std::to_string(size) +
          " bytes, which is more than this machine's memory\n"
          "note: a file from np.savez is mapped instead, and may be any size");

    // The size is only a claim, so memory grows with what really arrives.
    Handle<std::byte, std::free> memory;
    for (size_t filled = 0; filled < size;) {
      size_t next = filled ? std::min(size, 2 * filled) : start.size();
      void *grown = std::realloc(memory.get(), next);
      if (!grown)
        throw std::bad_alloc();
      (void)memory.release();
      memory.reset(static_cast<std::byte *>(grown));
      if (filled)
        stream.read({memory.get() + filled, next - filled});
      else
        std::ranges::copy(start, memory.get());
      filled = next;
    }
    stream.verify();
    header.array.bytes = {memory.get() + header.dataOffset, header.dataBytes};
    header.array.owner = std::shared_ptr<std::byte>(std::move(memory));
    return header.array;
  }

  std::shared_ptr<const MappedFile> file;
  Source source;
  Archive archive;
};

/// Refers to `header` and the array's bytes until the archive is closed.
bool addMember(zip_t *archive, std::string &header, const Array &array) {
  zip_buffer_fragment_t fragments[] = {
      {reinterpret_cast<zip_uint8_t *>(header.data()), header.size()},
      {reinterpret_cast<zip_uint8_t *>(
           const_cast<std::byte *>(array.bytes.data())),
       array.bytes.size()}};
  Source contents(zip_source_buffer_fragment(archive, fragments,
                                             array.bytes.empty() ? 1 : 2, 0));
  std::string name = array.origin.name + std::string(suffix);
  zip_int64_t index =
      zip_file_add(archive, name.c_str(), contents.get(), ZIP_FL_ENC_GUESS);
  if (index < 0)
    return false;
  (void)contents.release();
  constexpr zip_uint16_t firstOfJanuary1980 = 1 << 5 | 1;
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, firstOfJanuary1980, 0) == 0;
}

} // namespace

void requireNpzSupport(const fs::path &) {}

Catalog readNpz(const fs::path &path, std::shared_ptr<const MappedFile> file) {
  auto reader = std::make_shared<NpzReader>(path, std::move(file));
  Catalog catalog;
  for (uint64_t index = 0; index < reader->size(); ++index) {
    std::string_view name = reader->nameAt(index);
    if (!name.ends_with(suffix) || name.starts_with("__MACOSX/"))
      continue;
    name.remove_suffix(suffix.size());
    ArrayOrigin origin{path.string(), std::string(name)};
    catalog[origin.name] = [=] { return reader->read(index, origin); };
  }
  if (catalog.empty() && reader->size() > 0)
    throw Error(escaped(path.string()) +
                ": this is a zip archive or a spreadsheet with no .npy file in "
                "it: it starts with " +
                quoted(reader->nameAt(0)) +
                "\nnote: load its contents in Python, and write them with "
                "np.savez");
  return catalog;
}

void writeNpz(std::span<const Array> arrays, const fs::path &path) {
  auto failure = [&](const std::string &cause) {
    return Error(escaped(path.string()) + ": cannot write the file: " + cause);
  };
  // libzip seeks as it writes, so the archive is put together in memory.
  Source memory = sourceOver({});
  std::string fault;
  Archive archive = openArchive(memory, ZIP_TRUNCATE, fault);
  if (!archive)
    throw failure(fault);
  zip_set_archive_flag(archive.get(),
                       ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  std::vector<std::string> headers(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    headers[i] = formatNpyHeader(arrays[i]);
    if (!addMember(archive.get(), headers[i], arrays[i]))
      throw failure("array " + quoted(arrays[i].origin.name) + ": " +
                    zip_strerror(archive.get()));
  }
  if (zip_close(archive.get()) != 0)
    throw failure(zip_strerror(archive.get()));
  (void)archive.release();

  OutputFile output(path);
  std::vector<std::byte> piece(pieceBytes);
  zip_source_open(memory.get());
  while (zip_int64_t count =
             zip_source_read(memory.get(), piece.data(), piece.size())) {
    if (count < 0)
      throw failure(zip_error_strerror(zip_source_error(memory.get())));
    output.write(std::span(piece).first(count));
  }
  output.commit();
}

} // namespace demi
