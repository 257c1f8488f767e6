/* Runs work-groups of an instrumented kernel, checks its accesses and tallies what it does.

   A pointer into a buffer or into local memory is no real address. Its top bits number a region, and the rest
   are an offset from the middle of their range. Every field here has eight bytes, and execute.py reads their
   names from this file. */

typedef unsigned long bits;
enum { READS = 1, WRITES = 2, LINE = 64, WARP = 32 };

struct region {
    long size, data, mask, writable, marks[2], low[2], high[2], fresh[2], fresh_lines[2];
    long width, height, depth, channels, channel_bytes, is_float;
};

/* For each array of two, 0 is from one work-item to the next, and 1 from one turn of a work-item to the next. */
struct site {
    long may_be_private, region, mode, bytes, item, first, last, now, seen;
    long steps[2], repeats[2], previous[2], usual[2], votes[2], near[2], far[2], leaps[2];
    double count;
};

struct block {
    long length, uneven, history, missed, guesses[32];
    double runs, slots, misses;
};

struct launch {
    long global_id[3], local_id[3], group_id[3], global_size[3], local_size[3], num_groups[3];
    long global_offset[3], work_dim, cell[3];
    long regions, region_count, sites, site_count, blocks, block_count;
    long counts, waiting, frames, frame_bytes, busy, arguments, on_fault, tallies, item, site;
    double idle;
};

struct launch pm;
long *pm_counts;
void *pm_item(void *arguments);
int pm_resume(void *frame);
double floor(double), rint(double), fabs(double);
void *malloc(bits), free(void *);

#define REGIONS ((struct region *)pm.regions)
#define SITES ((struct site *)pm.sites)
#define BLOCKS ((struct block *)pm.blocks)

/* It does not return. */
void pm_fault(long site, long region, long offset, long bytes, long mode) {
    ((void (*)(long, long, long, long, long))pm.on_fault)(site, region, offset, bytes, mode);
}

static void note_step(struct site *site, int way, long step) {
    long length = step < 0 ? -step : step;
    site->steps[way]++;
    site->repeats[way] += step == site->previous[way];
    site->previous[way] = step;
    site->near[way] += length < LINE ? length : LINE;
    site->far[way] += length;
    site->leaps[way] += length >= LINE;
    if (!site->votes[way]) site->usual[way] = step;
    site->votes[way] += step == site->usual[way] ? 1 : -1;
}

/* One bit for each byte, and so one word for each line. */
static void mark(struct region *region, int way, long offset, long bytes) {
    if (offset < region->low[way]) region->low[way] = offset;
    if (offset + bytes > region->high[way]) region->high[way] = offset + bytes;
    while (bytes > 0) {
        long start = offset & (LINE - 1), length = bytes < LINE - start ? bytes : LINE - start;
        bits *word = (bits *)region->marks[way] + (offset >> 6), wanted = ~0UL >> (LINE - length) << start;
        if (wanted & ~*word) {
            region->fresh[way] += __builtin_popcountl(wanted & ~*word);
            region->fresh_lines[way] += !*word;
            *word |= wanted;
        }
        offset += length;
        bytes -= length;
    }
}

void *pm_access(long number, void *pointer, long bytes, long mode) {
    struct site *site = SITES + number;
    long index = (bits)pointer >> 48, offset = ((bits)pointer & ((1UL << 48) - 1)) - (1L << 47);
    if (!index && site->may_be_private) return pointer;
    if (index >= pm.region_count) index = 0;
    struct region *region = REGIONS + index;
    if (offset < 0 || bytes < 0 || offset + bytes > region->size || (mode & WRITES && !region->writable))
        pm_fault(number, index, offset, bytes, mode);
    if (pm.tallies) {
        site->region = index, site->mode = mode, site->bytes = bytes, site->now++, site->seen++;
        if (site->item == pm.item) note_step(site, 1, offset - site->last);
        else {
            if (site->item == pm.item - 1) note_step(site, 0, offset - site->first);
            site->item = pm.item, site->first = offset;
        }
        site->last = offset;
        if (region->marks[0]) {
            ((char *)pm.busy)[pm.item] = 1;
            if (mode & READS) mark(region, 0, offset, bytes);
            if (mode & WRITES) mark(region, 1, offset, bytes);
        }
    }
    return (char *)region->data + (offset & region->mask);
}

/* For a builtin, whose site is set before the call. */
void *pm_touch(void *pointer, long bytes, long mode) { return pm_access(pm.site, pointer, bytes, mode); }
void pm_at(long site) { pm.site = site; }
long pm_id(long field, unsigned axis, long otherwise) { return axis < 3 ? ((long *)&pm)[field + axis] : otherwise; }

void pm_inside(long site, char *pointer, long bytes, long mode, char *array, long size) {
    if (pointer < array || pointer + bytes > array + size) pm_fault(site, -size, pointer - array, bytes, mode);
}

void pm_move(long site, char *to, char *from, long bytes) {
    for (long done = 0; done < bytes; done += LINE) {
        long part = bytes - done < LINE ? bytes - done : LINE;
        __builtin_memmove(pm_access(site, to + done, part, WRITES), pm_access(site + 1, from + done, part, READS), part);
    }
}

void pm_set(long site, char *to, char value, long bytes) {
    for (long done = 0; done < bytes; done += LINE) {
        long part = bytes - done < LINE ? bytes - done : LINE;
        __builtin_memset(pm_access(site, to + done, part, WRITES), value, part);
    }
}

/* Guesses each outcome from what followed the same last eight. */
void pm_branch(long number, long taken) {
    struct block *block = BLOCKS + number;
    char *guess = (char *)block->guesses + block->history;
    block->missed += (*guess > 1) != taken;
    *guess += taken ? *guess < 3 : -(*guess > 0);
    block->history = (2 * block->history + taken) & 255;
}

long pm_image_fact(void *image, long fact) { return (&REGIONS[(bits)image >> 48].width)[fact]; }

/* Moves the four channels of one texel between the image and `value`. */
void pm_texel(char *image, const long *at, double *value, long normalised, long mode) {
    struct region *r = REGIONS + ((bits)image >> 48);
    long bytes = r->channels * r->channel_bytes, place = (at[2] * r->height + at[1]) * r->width + at[0];
    int inside = at[0] >= 0 && at[0] < r->width && at[1] >= 0 && at[1] < r->height;
    char *texel = pm_touch(image + (inside ? place * bytes : -bytes), bytes, mode);
    for (long c = 0; c < r->channels; c++) {
        double scale = normalised ? 255 : 1, given = value[c] * scale;
        if (mode == READS)
            value[c] = r->is_float ? ((float *)texel)[c]
                     : r->channel_bytes == 4 ? ((int *)texel)[c] : ((unsigned char *)texel)[c] / scale;
        else if (r->is_float) ((float *)texel)[c] = value[c];
        else if (r->channel_bytes == 4) ((int *)texel)[c] = (long)given;
        else texel[c] = given > 255 ? 255 : given > 0 ? (int)rint(given) : 0;
    }
}

void pm_sample(char *image, long sampler, const double *place, long axes, long normalised, double *value) {
    long edge = sampler & 14, linear = sampler & 32, first[3] = {0};
    double share[3] = {0};
    for (long a = 0; a < axes; a++) {
        double u = edge == 6 ? place[a] - floor(place[a]) : edge == 8 ? fabs(place[a] - 2 * rint(place[a] / 2)) : place[a];
        u = u * (sampler & 1 ? pm_image_fact(image, a) : 1) - (linear ? 0.5 : 0);
        first[a] = u > -1e9 && u < 1e9 ? floor(u) : -1;
        share[a] = linear ? u - first[a] : 0;
    }
    for (long corner = 0; corner < (linear ? 1 << axes : 1); corner++) {
        long at[3] = {0}, outside = 0;
        double weight = 1, texel[4] = {0, 0, 0, 1};
        for (long a = 0; a < axes; a++) {
            long next = corner >> a & 1, i = first[a] + next, length = pm_image_fact(image, a);
            weight *= next ? share[a] : 1 - share[a];
            outside |= edge == 4 && (i < 0 || i >= length);
            at[a] = edge == 6 ? (i + length) % length : i < 0 ? 0 : i < length ? i : length - 1;
        }
        if (!outside) pm_texel(image, at, texel, normalised, READS);
        for (long c = 0; c < 4; c++) value[c] += outside ? 0 : weight * texel[c];
    }
}

/* A cell is what is run together: a work-group, or a part of one that has no barriers. */
static long items(void) { return pm.cell[0] * pm.cell[1] * pm.cell[2]; }

/* Where a work-item keeps its values while it waits at a barrier. */
void *pm_frame(long bytes) {
    bytes = (bytes + 127) & -128;
    if (bytes * items() > pm.frame_bytes) {
        free((void *)pm.frames);
        pm.frames = (long)malloc((pm.frame_bytes = bytes * items()) + 128);
    }
    return (void *)(((pm.frames + 127) & -128) + pm.item * bytes);
}

static void run_cell(long cell) {
    void **frames = (void **)pm.waiting;
    long first[3];
    for (int a = 0; a < 3; a++) {
        long cells = pm.global_size[a] / pm.cell[a], start = cell % cells * pm.cell[a];
        pm.group_id[a] = start / pm.local_size[a], first[a] = start % pm.local_size[a], cell /= cells;
    }
    for (long turn = 0, waiting = 1; waiting; turn++) {
        for (long s = 0; s < pm.site_count; s++) SITES[s].item = -2;
        long *id = pm.local_id;
        waiting = 0, id[0] = first[0], id[1] = first[1], id[2] = first[2];
        for (pm.item = 0; pm.item < items(); pm.item++) {
            for (int a = 0; a < 3; a++)
                pm.global_id[a] = pm.global_offset[a] + pm.group_id[a] * pm.local_size[a] + id[a];
            pm_counts = (long *)pm.counts + pm.item * pm.block_count;
            if (!turn) frames[pm.item] = pm_item((void *)pm.arguments);
            else if (frames[pm.item] && pm_resume(frames[pm.item])) frames[pm.item] = 0;
            waiting |= (long)frames[pm.item];
            for (int a = 0; a < 3 && ++id[a] == first[a] + pm.cell[a]; a++) id[a] = first[a];
        }
    }
}

void pm_run_all(long cells) {
    for (long cell = 0; cell < cells; cell++) run_cell(cell);
}

/* `fresh` gets, for each cell and region, the bytes and the lines that it was the first to read and to write, and
   `costs` its instructions. It gives up once the cells have spent `slack` more than `allowed` each. */
void pm_run(long count, const long *cells, const double *weights, long *fresh, long *costs, long allowed, long slack) {
    for (long g = 0; g < count && slack >= 0; slack += allowed - costs[g++]) {
        run_cell(cells[g]);
        for (long b = 0; b < pm.block_count; b++) {
            for (long start = 0, first = ((long *)pm.counts)[b]; start < items(); start += WARP) {
                long end = start + WARP < items() ? start + WARP : items(), sum = 0, most = 0;
                for (long item = start; item < end; item++) {
                    long *runs = (long *)pm.counts + item * pm.block_count + b;
                    BLOCKS[b].uneven |= *runs != first;
                    sum += *runs, most = *runs > most ? *runs : most, *runs = 0;
                }
                BLOCKS[b].runs += weights[g] * sum, BLOCKS[b].slots += weights[g] * most * (end - start);
                costs[g] += sum * BLOCKS[b].length;
            }
            BLOCKS[b].misses += weights[g] * BLOCKS[b].missed, BLOCKS[b].missed = 0;
        }
        for (long s = 0; s < pm.site_count; s++) SITES[s].count += weights[g] * SITES[s].now, SITES[s].now = 0;
        for (char *busy = (char *)pm.busy; busy < (char *)pm.busy + items(); *busy++ = 0) pm.idle += weights[g] * !*busy;
        for (struct region *r = REGIONS; r < REGIONS + pm.region_count; r++)
            for (int way = 0; way < 2; way++) {
                *fresh++ = r->fresh[way], *fresh++ = r->fresh_lines[way];
                r->fresh[way] = r->fresh_lines[way] = 0;
            }
    }
}
