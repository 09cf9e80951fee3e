// The entry points.
#include <stdexcept>
#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "operations.h"
#include "page.h"
#include "strips.h"
#include "workspace.h"

namespace fireside {
namespace {

void dispatch(const Kind* operation, Workspace& workspace) {
    switch (*operation) {
        case Kind::pack: return run(*reinterpret_cast<const Pack*>(operation), workspace);
        case Kind::embed: return run(*reinterpret_cast<const Embed*>(operation), workspace);
        case Kind::linear: return run(*reinterpret_cast<const Linear*>(operation), workspace);
        case Kind::gate: return run(*reinterpret_cast<const Gate*>(operation), workspace);
        case Kind::add_normalized: return run(*reinterpret_cast<const AddNormalized*>(operation), workspace);
        case Kind::attend: return run(*reinterpret_cast<const Attend*>(operation), workspace);
        case Kind::soft_cap: return run(*reinterpret_cast<const SoftCap*>(operation), workspace);
        case Kind::grouped_gemm: return run(*reinterpret_cast<const GroupedGemm*>(operation), workspace);
        case Kind::route: return run(*reinterpret_cast<const Route*>(operation), workspace);
        case Kind::add_weighted: return run(*reinterpret_cast<const AddWeighted*>(operation), workspace);
        case Kind::delta_net: return run(*reinterpret_cast<const DeltaNet*>(operation), workspace);
        case Kind::quantize: return run(*reinterpret_cast<const Quantize*>(operation), workspace);
        case Kind::previous_rows: return run(*reinterpret_cast<const PreviousRows*>(operation), workspace);
        case Kind::short_conv: return run(*reinterpret_cast<const ShortConv*>(operation), workspace);
        case Kind::await_flag: return run(*reinterpret_cast<const AwaitFlag*>(operation), workspace);
        case Kind::raise_flag: return run(*reinterpret_cast<const RaiseFlag*>(operation), workspace);
    }
}

#if defined(__x86_64__)
// __builtin_cpu_supports would need a runtime library that zig does not have.
struct Cpuid {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

    Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

constexpr unsigned kAvxVnniBit = 1 << 4;  // older compilers do not know it by name
constexpr unsigned kAvxState = 0x06, kAvx512State = 0xe0;

// The registers that the system keeps when it switches threads.
unsigned saved_registers() {
    unsigned low, high;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }
#endif

}  // namespace

bool fireside_supports(const char* instruction_set) {
    const std::string_view name = instruction_set;
#if defined(__x86_64__)
    const Cpuid basic(1, 0), extended(7, 0), more(7, 1);
    if (!has(basic.ecx, bit_OSXSAVE)) return name == "portable";
    const bool avx2 =
        has(saved_registers(), kAvxState) && has(basic.ecx, bit_FMA | bit_F16C) && has(extended.ebx, bit_AVX2);
    const bool avx512 = avx2 && has(saved_registers(), kAvx512State) && has(extended.ecx, bit_AVX512VNNI) &&
                        has(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    if (name == "avx2") return avx2;
    if (name == "avxvnni") return avx2 && has(more.eax, kAvxVnniBit);
    if (name == "avx512") return avx512;
#elif defined(__aarch64__) && defined(__APPLE__)
    int present = 0;
    size_t size = sizeof present;
    if (name == "neon") return !sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) && present;
#elif defined(__aarch64__) && defined(__linux__)
    if (name == "neon") return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
    return name == "portable";
}

int64_t fireside_packed_bytes(const Shape* shape) { return Strips(*shape).total_bytes(); }

int64_t fireside_page_bytes(int64_t kv_heads, int64_t head_size, int64_t bits) {
    return kv_heads * (bits == 8 ? HeadPage<int8_t>::bytes(head_size) : HeadPage<int16_t>::bytes(head_size));
}

Workspace* fireside_open(int64_t threads) {
    try {
        return new Workspace(int(threads));
    } catch (const std::exception&) {
        return nullptr;
    }
}

void fireside_close(Workspace* workspace) { delete workspace; }

Status fireside_run(Workspace* workspace, const Kind* const* operations, int64_t count) {
    const std::lock_guard turn(workspace->callers);
    try {
        for (int64_t i = 0; i < count; ++i) dispatch(operations[i], *workspace);
        return Status::ok;
    } catch (const std::bad_alloc&) {
        return Status::out_of_memory;
    } catch (const std::out_of_range&) {
        return Status::bad_index;
    }
}

}  // namespace fireside
