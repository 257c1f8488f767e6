/* A process's log. It is a mapped file, so whatever was appended outlives a crash or SIGKILL. assemble.py reads it.
 *
 * The file is a header and then chunks of records. A record of size 0 ends its chunk. The caller holds `lock`.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define HEADER_BYTES (1 << 16) /* a whole number of pages on every architecture */
#define CHUNK_BYTES (1 << 18)
#define PAYLOAD_BYTES 1024

/* Records that are not calls, in place of a slot. EVENTS has the event that the call before it made, and those that
 * it was given. */
enum { STAMPS = 1000, KERNEL_NAME = 1001, EVENTS = 1002 };
enum { CUT_SHORT = 1, SECOND_LOADER = 2 };

struct header {
    uint64_t id, parent, flags; /* `parent` is the id of the process that this one was forked from */
};

struct record {
    uint16_t size, slot;
    int32_t status;
    uint32_t thread, detail; /* `detail`: whether a command blocks, or an argument's index */
    union {
        struct { uint64_t start, end, queue, object, bytes; };
        struct { uint64_t call, seen, queued, began, ended; } stamps;
    };
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    char folder[PATH_MAX], path[PATH_MAX + 64];
    struct header *header;
    char *chunk;
    size_t used;
    off_t length;
    uint64_t calls, parent;
    int stopped;
} spool;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* Space is claimed first, since a store to a mapping on a full disk would kill the program. No descriptor is
 * kept, since the program may close or count them. */
static void *spool_extend(size_t bytes) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && (rlim_t)spool.length + bytes > limit.rlim_cur) return NULL;
    int file = open(spool.path, O_RDWR | O_CLOEXEC | (spool.length ? 0 : O_CREAT | O_EXCL), 0600);
    if (file < 0) return NULL;
    int failure;
    while ((failure = posix_fallocate(file, spool.length, (off_t)bytes)) == EINTR) {}
    void *memory = failure ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, spool.length);
    close(file);
    spool.length += (off_t)bytes;
    return memory == MAP_FAILED ? NULL : memory;
}

static void spool_next_chunk(void) {
    int saved_errno = errno;
    if (!spool.header) {
        uint64_t id = now();
        snprintf(spool.path, sizeof spool.path, "%s/%020llu-%ld.spool", spool.folder, (unsigned long long)id,
                 (long)getpid());
        if ((spool.header = spool_extend(HEADER_BYTES))) *spool.header = (struct header){id, spool.parent, 0};
    }
    if (spool.chunk) munmap(spool.chunk, CHUNK_BYTES);
    spool.chunk = spool.header ? spool_extend(CHUNK_BYTES) : NULL;
    spool.used = 0;
    spool.stopped = !spool.chunk;
    if (spool.stopped && spool.header) spool.header->flags |= CUT_SHORT;
    errno = saved_errno;
}

static void spool_append(const struct record *record, const void *payload, size_t bytes) {
    if (bytes > PAYLOAD_BYTES) bytes = PAYLOAD_BYTES;
    size_t size = sizeof *record + bytes, padded = (size + 7) & ~(size_t)7;
    if (!spool.stopped && (!spool.chunk || spool.used + padded > CHUNK_BYTES)) spool_next_chunk();
    if (spool.stopped) return;
    struct record *stored = (struct record *)(spool.chunk + spool.used);
    *stored = *record;
    if (bytes) memcpy(stored + 1, payload, bytes);
    __atomic_store_n(&stored->size, (uint16_t)size, __ATOMIC_RELEASE); /* last, so a record is whole or absent */
    spool.used += padded;
}

/* A forked child must not write to its parent's file. It gets one of its own if it calls OpenCL. */
static void spool_leave_parent(void) {
    if (spool.chunk) munmap(spool.chunk, CHUNK_BYTES);
    if (spool.header) {
        spool.parent = spool.header->id;
        munmap(spool.header, HEADER_BYTES);
    }
    spool.header = NULL;
    spool.chunk = NULL;
    spool.length = 0;
    spool.calls = 0;
    spool.stopped = 0;
}
