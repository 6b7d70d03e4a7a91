#include "cuda/signals.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <span>

namespace mg::cuda {
namespace {

thread_local bool keeps_handlers = false;

sighandler_t set_handler(int number, sighandler_t handler) {
  if (!keeps_handlers) return std::signal(number, handler);
  struct sigaction current = {};
  return sigaction(number, nullptr, &current) == 0 ? current.sa_handler : SIG_ERR;
}

// Where the library keeps the address of a function that it imports, or null.
void** import_slot(const link_map& library, std::string_view function) {
  uintptr_t values[DT_NUM] = {};
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag > 0 && entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
  }
  // The loader has made these three into addresses.
  const auto* imports = reinterpret_cast<const Elf64_Rela*>(values[DT_JMPREL]);
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(values[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(values[DT_STRTAB]);
  if (values[DT_PLTREL] != DT_RELA || values[DT_JMPREL] < library.l_addr) return nullptr;
  for (const Elf64_Rela& import : std::span(imports, values[DT_PLTRELSZ] / sizeof *imports)) {
    if (function == names + symbols[ELF64_R_SYM(import.r_info)].st_name) {
      return reinterpret_cast<void**>(library.l_addr + import.r_offset);
    }
  }
  return nullptr;
}

}  // namespace

void intercept_signal_calls(const Library& library) {
  link_map* map = nullptr;
  if (dlinfo(library.handle(), RTLD_DI_LINKMAP, &map) != 0) return;
  void** slot = import_slot(*map, "signal");
  if (!slot) return;
  const uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(slot) / page_bytes * page_bytes);
  if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
  *slot = reinterpret_cast<void*>(set_handler);
}

KeptSignalHandlers::KeptSignalHandlers() { keeps_handlers = true; }
KeptSignalHandlers::~KeptSignalHandlers() { keeps_handlers = false; }

}  // namespace mg::cuda
