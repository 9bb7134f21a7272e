// A program that knows nothing of gpumemprof. Its first argument names what it does.
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define APART __attribute__((noinline, noipa))
constexpr size_t MB = 1 << 20;

// Not a tail call, and not to be optimised away.
#define KEPT(block) ({ void *kept = (block); asm volatile("" : : "r"(kept) : "memory"); kept; })

namespace model {
template <class T> struct Cache {
    std::vector<T> values;
    APART void grow(size_t bytes) { values.reserve(bytes / sizeof(T)); KEPT(values.data()); }
};
}

extern "C" {
APART void *load_weights(size_t bytes) { return memset(KEPT(malloc(bytes)), 1, bytes); }
APART void *keep_word() { return KEPT(malloc(120)); }
APART void *map_arena(size_t bytes) { return KEPT(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); }
APART void *from_generated_code() { return KEPT(malloc(2 * MB)); }
APART void *from_wrong_tables() { return KEPT(malloc(3 * MB)); }
APART void on_coroutine() { KEPT(malloc(4 * MB)); }

// GCC gives it a frame whose address is an expression.
APART void *realigned(int length) {
    alignas(64) char vector[64];
    char varying[length];
    KEPT(vector), KEPT(varying);
    return KEPT(malloc(5 * MB));
}

// Its table says that its frame is wherever its second argument points.
void *lie(void *(*call)(), void *frame);
asm(".text; .type lie, @function; lie: .cfi_startproc; push %rbp; mov %rsi, %rbp; .cfi_def_cfa %rbp, 16;"
    "call *%rdi; pop %rbp; ret; .cfi_endproc; .size lie, . - lie");

void __register_frame(void *);
}

static int count_threads() {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (dirent *task = readdir(tasks)) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static APART void sizes() {
    static model::Cache<float> cache;
    load_weights(32 * MB);
    cache.grow(8 * MB);
    for (int word = 0; word < 50000; word++) keep_word();
    map_arena(16 * MB);
}

static APART void odd_stacks() {
    // push rax; call rdi; pop rdx; ret
    void *code = mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x50\xff\xd7\x5a\xc3", 5);
    reinterpret_cast<void *(*)(void *(*)())>(code)(from_generated_code);

    char *shut = static_cast<char *>(mmap(nullptr, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (void *frame : {(void *)nullptr, (void *)shut, (void *)-64, (void *)0x7ffffffff000}) lie(from_wrong_tables, frame);

    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = {map_arena(65536), 0, 65536};
    inner.uc_link = &outer;
    makecontext(&inner, on_coroutine, 0);
    swapcontext(&outer, &inner);
    realigned(getpid() % 7 + 1);
}

// Each library is likely to be loaded where the one before was.
static APART void plugins(char **paths) {
    for (; *paths; paths++) {
        void *library = dlopen(*paths, RTLD_NOW);
        KEPT(reinterpret_cast<void *(*)()>(dlsym(library, "entry"))());
        dlclose(library);
    }
}

// Threads throw, fork and load libraries at once. A registered frame makes libgcc take its lock.
static void storm(char **paths) {
    alignas(8) static unsigned char frames[] = {12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0, 0, 0, 0, 0, 0, 0};
    __register_frame(frames);
    std::atomic<long> caught{0};
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; thread++) threads.emplace_back([&, thread] {
        for (int round = 0; round < 200; round++) {
            try {
                std::vector<char> large(100000 + round);
                throw std::runtime_error(std::string(200, 'x'));
            } catch (const std::exception &) { caught++; }
            if (thread == 0 && round % 20 == 0) plugins(paths);
            if (thread == 1 && round % 20 == 0) {
                pid_t child = fork();
                if (!child) { free(KEPT(malloc(3 * MB))); _exit(7); }
                int status;
                waitpid(child, &status, 0);
                caught += WEXITSTATUS(status);
            }
        }
    });
    for (auto &thread : threads) thread.join();
    printf("%ld\n", caught.load());
}

static void children(char *program) {
    if (!fork()) { load_weights(20 * MB); _exit(0); }
    char *arguments[] = {program, const_cast<char *>("sizes"), nullptr};
    pid_t child;
    posix_spawn(&child, program, nullptr, nullptr, arguments, environ);
    if (!vfork()) { execv("/no/such/program", arguments); _exit(0); }
    while (wait(nullptr) > 0) {}
    load_weights(10 * MB);
}

static void wait_for_file_and_die(const char *path) {
    while (access(path, F_OK)) usleep(10000);
    raise(SIGKILL);
}

// What a program can see of its surroundings.
static void look_around() {
    struct sigaction action;
    for (int signal = 1; signal < 32; signal++) printf("%d", !sigaction(signal, nullptr, &action) && action.sa_handler != SIG_DFL);
    printf("\n%d threads, descriptor %d\n", count_threads(), dup(0));
    errno = 1234;
    free(load_weights(64 * MB));
    munmap(map_arena(MB), MB);
    printf("errno %d, descriptor %d, error %d\n", errno, dup(0), dlerror() != nullptr);
    printf("driver %d, next %d\n", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") != nullptr, dlsym(RTLD_NEXT, "puts") == (void *)puts);
}

template <class F> static F driver(const char *name) { return reinterpret_cast<F>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name)); }

extern "C" APART void make_tensor(size_t bytes) {
    void *address;
    if (driver<int (*)(void **, size_t)>("cuMemAlloc_v2")(&address, bytes)) abort();
}

static void gpu() {
    void *context;
    driver<int (*)(unsigned)>("cuInit")(0);
    driver<int (*)(void **, int)>("cuDevicePrimaryCtxRetain")(&context, 0);
    driver<int (*)(void *)>("cuCtxSetCurrent")(context);
    make_tensor(48 * MB);
    make_tensor(512);
}

int main(int, char **arguments) {
    std::string what = arguments[1];
    KEPT((void *)malloc);
    if (what == "sizes") sizes();
    if (what == "odd-stacks") odd_stacks();
    if (what == "plugins") plugins(arguments + 2);
    if (what == "storm") storm(arguments + 2);
    if (what == "children") children(arguments[0]);
    if (what == "look-around") look_around();
    if (what == "gpu") gpu();
    if (what == "hold") load_weights(atoi(arguments[2]) * MB), usleep(400000);
    if (what == "killed") free(load_weights(64 * MB)), sizes(), raise(SIGKILL);
    if (what == "refused") sizes(), load_weights(size_t{1} << 60);
    if (what == "exec") sizes(), execv(arguments[2], arguments + 2);
    if (what == "failed-exec") sizes(), execv("/no/such/program", arguments), load_weights(40 * MB), wait_for_file_and_die(arguments[2]);
    if (what == "killed-cut") odd_stacks(), raise(SIGKILL);
    if (what == "pthread-exit") sizes(), pthread_exit(nullptr);
}
