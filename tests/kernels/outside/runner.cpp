// Runs programs for plugin.py, which describes what they send each other. Usage: runner LIBRARY
#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "../../../csrc/cpu/operations.h"

using Bytes = std::vector<char>;

static int64_t read_number() {
    int64_t number = 0;
    return std::fread(&number, sizeof number, 1, stdin) ? number : 0;
}

// Each piece is an allocation of its own, so that the address sanitizer guards both of its ends.
static std::vector<Bytes> read_pieces() {
    std::vector<Bytes> pieces(read_number());
    for (Bytes& piece : pieces) {
        piece.resize(read_number());
        if (std::fread(piece.data(), 1, piece.size(), stdin) != piece.size()) return {};
    }
    return pieces;
}

template <class Function>
static Function* find(const char* path, const char* name) {
#if defined(_WIN32)
    void* found = reinterpret_cast<void*>(GetProcAddress(LoadLibraryA(path), name));
#else
    void* library = dlopen(path, RTLD_NOW);
    void* found = library ? dlsym(library, name) : nullptr;
#endif
    if (!found) std::exit(std::fprintf(stderr, "%s does not load, or lacks %s\n", path, name));
    return reinterpret_cast<Function*>(found);
}

int main(int, char** arguments) {
#if defined(_WIN32)
    for (FILE* pipe : {stdin, stdout}) _setmode(_fileno(pipe), _O_BINARY);
#endif
    const auto open = find<decltype(fireside::fireside_open)>(arguments[1], "fireside_open");
    const auto run = find<decltype(fireside::fireside_run)>(arguments[1], "fireside_run");
    const auto close = find<decltype(fireside::fireside_close)>(arguments[1], "fireside_close");

    while (const int64_t threads = read_number()) {
        std::vector<Bytes> regions = read_pieces(), operations = read_pieces();
        for (int64_t pointers = read_number(); pointers > 0; --pointers) {
            const int64_t operation = read_number(), field = read_number(), region = read_number();
            const char* address = regions[region].data() + read_number();
            std::memcpy(operations[operation].data() + field, &address, sizeof address);
        }
        std::vector<const fireside::Kind*> program;
        for (Bytes& operation : operations) program.push_back(reinterpret_cast<fireside::Kind*>(operation.data()));

        fireside::Workspace* workspace = open(threads);  // a new one, so that its scratch is no larger than needed
        const fireside::Status status = run(workspace, program.data(), int64_t(program.size()));
        close(workspace);

        std::fwrite(&status, sizeof status, 1, stdout);
        for (const Bytes& region : regions) std::fwrite(region.data(), 1, region.size(), stdout);
        std::fflush(stdout);
    }
}
