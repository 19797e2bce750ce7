// Preloaded, it moves a process's wall clock by SKEW_S seconds, and leaves its other clocks alone.
// libfaketime 0.9.10 would break Python's time.sleep.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

#define REAL(name) static __typeof__(name) *real; if (!real) real = dlsym(RTLD_NEXT, #name)

static long skew_s;

__attribute__((constructor)) static void read_skew(void) { skew_s = atol(getenv("SKEW_S")); }

int clock_gettime(clockid_t clock, struct timespec *now) {
    REAL(clock_gettime);
    int status = real(clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += skew_s;
    return status;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    int status = clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return status;
}

time_t time(time_t *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}

// The kernel waits by the true clock. A deadline before 2001 is one of the monotonic clock.
#define TRUE(at) (&(struct timespec){at->tv_sec - (at->tv_sec > 1000000000 ? skew_s : 0), at->tv_nsec})

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *at) {
    REAL(pthread_cond_timedwait);
    return real(condition, mutex, TRUE(at));
}

int sem_timedwait(sem_t *semaphore, const struct timespec *at) {
    REAL(sem_timedwait);
    return real(semaphore, TRUE(at));
}
