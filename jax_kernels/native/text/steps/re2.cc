#include "steps/re2.h"

#include <dlfcn.h>

namespace text {
namespace {

// A string_view crosses over, so both sides must have the same standard library.
#ifdef _LIBCPP_VERSION
#define STRING_VIEW "NSt3__117basic_string_viewIcNS1_11char_traitsIcEEEE"
#define STRING_VIEW_AGAIN "S5_"
#else
#define STRING_VIEW "St17basic_string_viewIcSt11char_traitsIcEE"
#define STRING_VIEW_AGAIN "S4_"
#endif

template <typename Function>
bool Find(void* library, const char* name, Function& function) {
  return (function = reinterpret_cast<Function>(dlsym(library, name)));
}

using MakeOptions = void (*)(void*, int);
constexpr int kDefault = 0, kPosix = 2, kQuiet = 3;  // kQuiet is kDefault without logging.

struct alignas(std::max_align_t) Options {
  Options(MakeOptions make, int canned) { make(bytes, canned); }
  std::byte bytes[512] = {};
};

// The setters are inline, so the library has none. POSIX's options differ from the default ones in
// two flags, its syntax and then the longest match.
void PreferLongest(MakeOptions make, Options& options) {
  const Options plain(make, kDefault), posix(make, kPosix);
  size_t at = sizeof options.bytes - 1;
  while (at && plain.bytes[at] == posix.bytes[at]) --at;
  options.bytes[at] = posix.bytes[at];
}

}  // namespace

Re2::Re2(const std::string& path, Bytes pattern, Preference preference) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (!library) return;
  MakeOptions make_options;
  void (*make)(void*, Bytes, const void*);
  if (Find(library, "_ZN3re23RE27OptionsC1ENS0_13CannedOptionsE", make_options) &&
      Find(library, "_ZN3re23RE2C1E" STRING_VIEW "RKNS0_7OptionsE", make) &&
      Find(library, "_ZN3re23RE2D1Ev", destroy_) &&
      Find(library, "_ZNK3re23RE25MatchE" STRING_VIEW "mmNS0_6AnchorEP" STRING_VIEW_AGAIN "i", match_)) {
    Options options(make_options, kQuiet);
    bool as_asked = true;
    if (preference == kLongest) {  // A trial shows that it was the right flag.
      PreferLongest(make_options, options);
      make(object_, "a|a\\d", &options);
      Bytes found;
      as_asked = Search("a1", 0, {&found, 1}) && found.size() == 2;
      destroy_(object_);
    }
    as_asked ? make(object_, pattern, &options) : void(match_ = nullptr);
  }
  dlclose(library);  // Python never unloads it.
}

Re2::~Re2() {
  if (available()) destroy_(object_);
}

}  // namespace text
