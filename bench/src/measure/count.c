// Counts the allocations of each process that has preloaded this library. The count is the only
// content of the file ALLOCATIONS/PID, where ALLOCATIONS is a path that is given to the compiler.

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
extern void *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);

static uint64_t count_before_start, *count = &count_before_start;

__attribute__((constructor)) static void start(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", ALLOCATIONS, getpid());
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *count) != 0) {
        perror(path);
        _exit(1);
    }
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static void *counted(void *memory) {
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    return memory;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }

void *calloc(size_t items, size_t size) { return counted(__libc_calloc(items, size)); }

void *realloc(void *memory, size_t size) { return counted(__libc_realloc(memory, size)); }

int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = counted(__libc_memalign(alignment, size));
    return *memory == NULL ? ENOMEM : 0;
}
