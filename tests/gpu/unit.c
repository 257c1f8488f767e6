/* One compute unit: what an access of a warp costs, and its warps' schedule, in cycles. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOVE, FLOAT, INTEGER, DOUBLE, SPECIAL, BRANCH, BARRIER, LOCAL, LOAD, STORE, ATOMIC, PIPES };
enum { WARP = 32, BANKS = 32, SECTOR = 32, LINE = 128, L1_BITS = 11, SCHEDULERS = 4, MOST_WARPS = 64 };
typedef struct { int32_t passes, sectors; } Access;

static int is_new(int64_t *seen, int *count, int64_t value) {
    for (int i = *count; i--;)
        if (seen[i] == value) return 0;
    seen[(*count)++] = value;
    return 1;
}

/* For each warp: its passes through the banks or the L1's tags, and the sectors that go on to the last cache.
   Each group has an L1 of its own, which stores and atomics go past. */
void coalesce(int pipe, int atomic, int width, const int64_t *addresses, const uint8_t *mask, int warps,
              int group_warps, int64_t *l1s, Access *out) {
    const int grain = pipe == LOCAL ? 2 : 5;
    int64_t seen[WARP * (width / 4 + 2)], lines[WARP * (width / 4 + 2)];
    for (int warp = 0; warp < warps; warp++) {
        int count = 0, passes = 0, sectors = 0, banks[BANKS] = {0};
        for (int lane = warp * WARP; lane < (warp + 1) * WARP; lane++)
            for (int64_t at = addresses[lane] >> grain; mask[lane] && at <= (addresses[lane] + width - 1) >> grain; at++) {
                if (pipe == LOCAL) {
                    if ((atomic || is_new(seen, &count, at)) && ++banks[at & (BANKS - 1)] > passes) passes++;
                } else if (is_new(seen, &count, at)) {
                    int64_t *tag = l1s + (warp / group_warps << L1_BITS) + (at * 0x9E3779B97F4A7C15u >> (64 - L1_BITS));
                    is_new(lines, &passes, at / (LINE / SECTOR));
                    sectors += pipe != LOAD || *tag != at;
                    if (pipe == LOAD) *tag = at;
                }
            }
        out[warp] = (Access){passes << (pipe == LOCAL && atomic), sectors};
    }
}

typedef struct { int32_t pipe, count, depth, access, result, inputs[4]; } Instruction;
typedef struct { double first, end, accesses, weight; } Visit;
/* `sector` and `dram_sector` are the cycles for which a sector holds the unit's share of each. */
typedef struct { double busy[PIPES], latency[PIPES], sector, dram_sector, beyond_l1, dispatch, group_start; } Figures;
typedef struct { double *ready, free, done; int traced, visit, at, waits; } Warp;

/* Takes its turn at something that serves one at a time, and gives the end of that. */
static double serve(double *free, double from, double cycles) { return *free = fmax(*free, from) + cycles; }

/* Runs `groups`, `resident` at a time, which repeat the first `samples` traced groups in turn. A visit with
   a weight stands for so many, so all that it holds or waits for takes so many times as long. */
double schedule(const Figures *figures, const Instruction *code, int registers, const Visit *visits, int length,
                const uint8_t *active, const Access *accesses, int traced, int group_warps, int samples,
                int resident, int groups) {
    const int slots = resident * group_warps;
    double issue[SCHEDULERS] = {0}, pipes[SCHEDULERS][PIPES] = {{0}}, l1 = 0, cache = 0, dram = 0, end = 0;
    double *ready = calloc(slots * registers, sizeof *ready), next[MOST_WARPS];
    Warp warps[MOST_WARPS];
    int started = 0;
    for (int i = 0; i < slots; i++) warps[i] = (Warp){ready + i * registers, .visit = length}, next[i] = INFINITY;

    for (int changed = 0, moved = 0; ; ) {
        if (changed < resident) { /* All of a group's warps may now have ended, or have reached a barrier. */
            const int first = changed * group_warps;
            int running = 0, waiting = 0;
            double last = 0, done = 0;
            for (Warp *w = warps + first; w < warps + first + group_warps; w++)
                running += w->visit < length, waiting += w->waits, last = fmax(last, w->free), done = fmax(done, w->done);
            const int starts = !running && started < groups;
            if (starts) last = fmax(done, started * figures->dispatch) + figures->group_start;
            for (int i = first; i < first + group_warps && running == waiting; i++) {
                Warp *w = warps + i;
                if (starts) *w = (Warp){w->ready, .traced = started % samples * group_warps + i - first};
                if (w->visit < length) w->waits = 0, next[i] = w->free = last;
            }
            started += starts;
            changed = moved ? resident : changed + 1;
            continue;
        }
        int i = 0;
        for (int other = 1; other < slots; other++) i = next[other] < next[i] ? other : i;
        if (next[i] == INFINITY) break;

        Warp *w = warps + i;
        double now = next[i];
        moved = 1;
        /* The warp issues one instruction, and goes on to the next that needs a turn. */
        for (int issued = 0; w->visit < length && !w->waits;) {
            const Visit *visit = visits + w->visit;
            if (!active[w->visit * traced + w->traced] || visit->first + w->at == visit->end) {
                w->visit++, w->at = 0;
                continue;
            }
            const Instruction *one = code + (int)visit->first + w->at;
            double done = 0, weight = visit->weight, latency = figures->latency[one->pipe] * one->depth * weight;
            for (int k = 0; k < 4; k++) done = fmax(done, w->ready[one->inputs[k]]);
            if (one->pipe != MOVE) {
                if ((now = fmax(w->free, done)) > next[i] || issued++) break;
                done = w->free = serve(issue + i % SCHEDULERS, now, one->count * weight);
                done -= one->count * weight;
                if (one->pipe < LOCAL) {
                    const double busy = figures->busy[one->pipe] * one->count * weight;
                    done = serve(&pipes[i % SCHEDULERS][one->pipe], done, busy);
                    done = fmax(done, done - busy + latency);
                    if (one->pipe >= BRANCH) w->free = done, w->waits = one->pipe == BARRIER;
                } else {
                    const Access access = accesses[((int)visit->accesses + one->access) * (int64_t)traced + w->traced];
                    done = serve(&l1, done, figures->busy[one->pipe] * access.passes * weight);
                    if (access.sectors) {
                        const double from_dram = serve(&dram, done, figures->dram_sector * access.sectors * weight);
                        done = fmax(serve(&cache, done, figures->sector * access.sectors * weight), from_dram);
                        latency += figures->beyond_l1 * weight;
                    }
                    done += latency;
                }
                end = fmax(end, done);
                w->done = fmax(w->done, w->free);
            }
            w->ready[one->result] = done, w->at++;
        }
        next[i] = now;
        if (w->visit == length || w->waits) next[i] = INFINITY, changed = i / group_warps, w->done = fmax(w->done, w->free);
        end = fmax(end, w->done);
    }
    free(ready);
    return end;
}
