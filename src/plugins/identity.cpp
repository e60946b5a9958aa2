#include "plugins/identity.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

namespace fmha::plugins {
namespace {

// Null for one that is not loaded. A null `name` is the executable.
const link_map* find_loaded(const char* name) {
  void* const handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  const link_map* object = nullptr;
  if (handle == nullptr) return object;
  dlinfo(handle, RTLD_DI_LINKMAP, &object);
  dlclose(handle);
  return object;
}

const char* at_address(ElfW(Addr) address) {
  return reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Appends `object` and all that it needs, each once.
void gather(const link_map* object, std::vector<const link_map*>& all) {
  if (object == nullptr || std::ranges::count(all, object) > 0) return;
  all.push_back(object);
  ElfW(Addr) names = 0;
  for (const ElfW(Dyn)* entry = object->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
  }
  if (names < object->l_addr) names += object->l_addr;  // a read-only section is not relocated
  for (const ElfW(Dyn)* entry = object->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != DT_NEEDED) continue;
    const std::string_view name = at_address(names + entry->d_un.d_val);
    if (!name.starts_with("libcuda.so")) gather(find_loaded(name.data()), all);
  }
}

std::string build_id_in(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t bytes) {
    return (bytes + alignment - 1) / alignment * alignment;
  };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = aligned(sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU")) {
      return std::string(notes.substr(start, note.n_descsz));
    }
    notes.remove_prefix(std::min(aligned(start + note.n_descsz), notes.size()));
  }
  return "";
}

std::string identity_of(const link_map& object) {
  struct Search {
    const link_map& object;
    std::string id;
  } search{object, ""};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
    auto& [wanted, id] = *static_cast<Search*>(data);
    if (info->dlpi_addr != wanted.l_addr) return 0;
    for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      id += build_id_in({at_address(info->dlpi_addr + segment.p_vaddr), segment.p_memsz},
                        std::max<std::size_t>(segment.p_align, 4));
    }
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  if (!search.id.empty()) return search.id;
  return contents_of(*object.l_name != '\0' ? object.l_name : "/proc/self/exe");
}

}  // namespace

std::string executable_identity() { return identity_of(*find_loaded(nullptr)); }

std::string dependencies_identity(const std::string& path) {
  if (path.empty()) return "";
  std::vector<const link_map*> all;
  gather(find_loaded(nullptr), all);
  const std::size_t first = all.size() + 1;
  gather(find_loaded(std::filesystem::absolute(path).c_str()), all);
  std::string identity;
  for (std::size_t i = first; i < all.size(); ++i) identity += identity_of(*all[i]);
  return identity;
}

std::string contents_of(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

}  // namespace fmha::plugins
