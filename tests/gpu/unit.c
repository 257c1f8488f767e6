/* One compute unit: what an access of a warp costs, and its warps' schedule, in cycles. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { MOVE, FLOAT, INTEGER, DOUBLE, SPECIAL, BRANCH, BARRIER, LOCAL, LOAD, STORE, ATOMIC, PIPES };
enum { WARP = 32, BANKS = 32, SECTOR = 32, LINE = 128, SCHEDULERS = 4 };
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
              int group_warps, int64_t *l1s, int l1_sectors, Access *out) {
    const int grain = pipe == LOCAL ? 2 : 5;
    int64_t seen[WARP * (width / 4 + 2)], lines[WARP * (width / 4 + 2)];
    for (int warp = 0; warp < warps; warp++) {
        int count = 0, passes = 0, sectors = 0, banks[BANKS] = {0};
        int64_t *l1 = l1s + warp / group_warps * l1_sectors;
        for (int lane = warp * WARP; lane < (warp + 1) * WARP; lane++) {
            const int64_t last = (addresses[lane] + width - 1) >> grain;
            for (int64_t at = addresses[lane] >> grain; mask[lane] && at <= last; at++) {
                if (pipe == LOCAL) {
                    if ((atomic || is_new(seen, &count, at)) && ++banks[at & (BANKS - 1)] > passes) passes++;
                } else if (is_new(seen, &count, at)) {
                    int64_t *tag = l1 + (at * 0x9E3779B97F4A7C15u) / (UINT64_MAX / l1_sectors + 1);
                    is_new(lines, &passes, at / (LINE / SECTOR));
                    sectors += pipe != LOAD || *tag != at;
                    if (pipe == LOAD) *tag = at;
                }
            }
        }
        out[warp] = (Access){passes << (pipe == LOCAL && atomic), sectors};
    }
}

typedef struct { int32_t pipe, count, depth, access, result, inputs[4]; } Instruction;
typedef struct { double first, end, accesses, weight; } Visit;
/* `sector` and `dram_sector` are the cycles for which a sector holds the unit's share of each. */
typedef struct {
    double busy[PIPES], latency[PIPES], sector, dram_sector, beyond_l1, dispatch, group_start;
} Figures;
/* `ready` is for each register. The warp may issue from `free` on. */
typedef struct { double *ready, free; int traced, visit, at, waits; } Warp;
typedef struct { double issue[SCHEDULERS], pipes[SCHEDULERS][PIPES], l1, cache, dram; } Unit;

static double later(double a, double b) { return a > b ? a : b; }

/* Takes a turn at something that serves one at a time, and gives the end of the turn. */
static double serve(double *free, double from, double cycles) { return *free = later(*free, from) + cycles; }

/* Gives when the result is ready. An instruction with a `weight` stands for so many, one after another. */
static double issue(Unit *unit, int scheduler, const Figures *figures, Warp *warp, double now,
                    const Instruction *one, const Access *access, double weight) {
    const double count = one->count * weight, busy = figures->busy[one->pipe] * count;
    const double latency = figures->latency[one->pipe] * one->depth * weight;
    warp->free = serve(unit->issue + scheduler, now, count);
    now = warp->free - count;
    if (one->pipe < LOCAL) {
        now = serve(&unit->pipes[scheduler][one->pipe], now, busy) + later(0, latency - busy);
        if (one->pipe >= BRANCH) warp->free = now, warp->waits = one->pipe == BARRIER;
        return now;
    }
    now = serve(&unit->l1, now, busy * access->passes);
    if (!access->sectors) return now + latency;
    now = later(serve(&unit->cache, now, figures->sector * access->sectors * weight),
                serve(&unit->dram, now, figures->dram_sector * access->sectors * weight));
    return now + latency + figures->beyond_l1 * weight;
}

/* Runs `groups`, `resident` at a time, which follow the `samples` traced groups in turn. */
double schedule(const Figures *figures, const Instruction *code, int registers, const Visit *visits,
                int length, const uint8_t *active, const Access *accesses, int group_warps, int samples,
                int resident, int groups) {
    const int slots = resident * group_warps, traced = samples * group_warps;
    double *ready = calloc(slots * registers, sizeof *ready), next[slots], end = 0;
    Warp warps[slots];
    Unit unit = {0};
    for (int i = 0; i < slots; i++) warps[i] = (Warp){ready + i * registers, .visit = length}, next[i] = 0;
    for (int started = 0;;) {
        int i = 0;
        for (int other = 1; other < slots; other++) i = next[other] < next[i] ? other : i;
        if (next[i] == INFINITY) break;

        /* The warp that has been ready longest issues, and goes on to its next instruction. */
        Warp *warp = warps + i;
        for (int issued = 0; warp->visit < length && !warp->waits;) {
            const Visit *visit = visits + warp->visit;
            if (!active[warp->visit * traced + warp->traced] || visit->first + warp->at == visit->end) {
                warp->visit++, warp->at = 0;
                continue;
            }
            const Instruction *one = code + (int)visit->first + warp->at;
            double done = 0;
            for (int k = 0; k < 4; k++) done = later(done, warp->ready[one->inputs[k]]);
            if (one->pipe != MOVE) {
                const double turn = next[i];
                if ((next[i] = later(warp->free, done)) > turn || issued++) break;
                const Access *access = accesses + ((int)visit->accesses + one->access) * traced + warp->traced;
                done = issue(&unit, i % SCHEDULERS, figures, warp, next[i], one, access, visit->weight);
                end = later(end, done);
            }
            warp->ready[one->result] = done, warp->at++;
        }
        if (warp->visit < length && !warp->waits) continue;

        /* It has ended, or is at a barrier. If it is the last, its group goes on or makes room for a new one. */
        const int first = i - i % group_warps;
        int running = 0, waiting = 0;
        double last = 0;
        next[i] = INFINITY;
        for (Warp *own = warps + first; own < warps + first + group_warps; own++)
            running += own->visit < length, waiting += own->waits, last = later(last, own->free);
        const int starts = !running && started < groups;
        if (starts) last = later(last, started * figures->dispatch) + figures->group_start;
        for (int k = 0; k < group_warps && running == waiting; k++) {
            Warp *own = warps + first + k;
            if (starts) *own = (Warp){own->ready, .traced = started % samples * group_warps + k};
            if (own->visit < length) own->waits = 0, next[first + k] = own->free = last;
        }
        started += starts, end = later(end, last);
    }
    free(ready);
    return end;
}
