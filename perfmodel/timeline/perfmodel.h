/* Marks ranges in a recording by `perfmodel record`. For C99 and C++; there is nothing to link.
 *
 *     perfmodel_begin("solve");
 *     ...
 *     perfmodel_end();
 *
 * Ranges nest, and each ends on the thread that began it. In a program that is not being recorded, these do nothing.
 */
#ifndef PERFMODEL_H
#define PERFMODEL_H

#ifdef __linux__
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined __cplusplus && !defined _GNU_SOURCE && !defined _DEFAULT_SOURCE
long syscall(long, ...); /* strict C hides it */
#endif

static inline void perfmodel_mark_(char edge, const char *name) {
    const char *folder = getenv("PERFMODEL_SPOOL");
    char path[4200];
    long time[2] = {0, 0};
    int saved_errno = errno;
    FILE *marks;
    if (!folder) return;
    snprintf(path, sizeof path, "%s/marks", folder);
    if ((marks = fopen(path, "ae"))) {
        syscall(SYS_clock_gettime, 1 /* CLOCK_MONOTONIC */, time);
        fprintf(marks, "%ld %ld %ld%09ld %c %.*s\n", syscall(SYS_getpid), syscall(SYS_gettid), time[0], time[1], edge,
                (int)strcspn(name, "\r\n"), name);
        fclose(marks);
    }
    errno = saved_errno;
}
#else
static inline void perfmodel_mark_(char edge, const char *name) { (void)edge, (void)name; }
#endif

static inline void perfmodel_begin(const char *name) { perfmodel_mark_('B', name ? name : ""); }
static inline void perfmodel_end(void) { perfmodel_mark_('E', ""); }

#endif
