// Stalls a disk for the soak. A process that has preloaded this library waits in each sync for as
// long as the file that SOAK_STALL_FILE names exists.

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_while_stalled(void) {
    const char *path = getenv("SOAK_STALL_FILE");
    while (path != NULL && access(path, F_OK) == 0) {
        usleep(10000);
    }
}

int fsync(int descriptor) {
    wait_while_stalled();
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    wait_while_stalled();
    return syscall(SYS_fdatasync, descriptor);
}
