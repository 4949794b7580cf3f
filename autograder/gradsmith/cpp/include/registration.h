// Makes TORCH_LIBRARY and its relatives register on request, and not while the library loads.
// An error in a static initialiser aborts the process, and nothing could undo a registration.
#pragma once
#include <torch/library.h>

#include <memory>
#include <string>
#include <vector>

namespace gradsmith {

struct Block {
  torch::Library::Kind kind;
  void (*fill)(torch::Library&);
  const char* space;
  std::optional<c10::DispatchKey> key;
  const char* file;
  uint32_t line;
};

struct Cell {
  std::vector<Block> blocks;
  std::vector<std::unique_ptr<torch::Library>> libraries;
  std::string reply;

  // Never destroyed, since at exit the dispatcher may be gone first.
  static Cell& get() {
    static Cell* cell = new Cell;
    return *cell;
  }

  // A line for each block: whether it is a TORCH_LIBRARY, its namespace, and its dispatch key.
  const char* describe() {
    reply.clear();
    for (const Block& block : blocks) {
      reply += block.kind == torch::Library::DEF ? "1 " : "0 ";
      reply += std::string(block.space) + " " + (block.key ? c10::toString(*block.key) : "-") + "\n";
    }
    return reply.c_str();
  }

  // Returns null, or the error. Bit n of `shared` makes block n a fragment of its namespace.
  const char* open(uint64_t shared) {
    try {
      for (size_t n = 0; n < blocks.size(); ++n) {
        const Block& block = blocks[n];
        auto kind = n < 64 && (shared >> n & 1) ? torch::Library::FRAGMENT : block.kind;
        libraries.push_back(
            std::make_unique<torch::Library>(kind, block.space, block.key, block.file, block.line));
        block.fill(*libraries.back());
      }
      return nullptr;
    } catch (const c10::Error& error) {
      reply = error.what_without_backtrace();
    } catch (const std::exception& error) {
      reply = error.what();
    } catch (...) {
      reply = "Something that is not a std::exception was thrown.";
    }
    close();
    return reply.c_str();
  }

  void close() {
    while (!libraries.empty()) {
      libraries.pop_back();
    }
  }
};

} // namespace gradsmith

namespace torch::detail {

struct DeferredLibraryInit {
  DeferredLibraryInit(Library::Kind kind, void (*fill)(Library&), const char* space,
                      std::optional<c10::DispatchKey> key, const char* file, uint32_t line) {
    gradsmith::Cell::get().blocks.push_back({kind, fill, space, key, file, line});
  }
};

} // namespace torch::detail

// All three macros expand to an object of this class.
#define TorchLibraryInit DeferredLibraryInit

#define GRADSMITH_ENTRY_POINTS                                        \
  extern "C" C10_EXPORT const char* gradsmith_describe() {            \
    return gradsmith::Cell::get().describe();                         \
  }                                                                   \
  extern "C" C10_EXPORT const char* gradsmith_open(uint64_t shared) { \
    return gradsmith::Cell::get().open(shared);                       \
  }                                                                   \
  extern "C" C10_EXPORT void gradsmith_close() {                      \
    gradsmith::Cell::get().close();                                   \
  }
