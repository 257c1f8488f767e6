/* The last-level cache from command to command: it keeps what was used last. */
#include <math.h>

enum { WAYS = 16 };
/* `unused` are its bytes that no later region covers, and `since` the bytes of others used after it. */
typedef struct { double buffer, low, high, density, unused, since; } Held;
typedef struct { double buffer, low, high, nbytes; } Region;

/* Lines fall into sets at random, and one survives while fewer than WAYS others have joined its set. */
static double survival(double fullness) {
    double term = exp(-WAYS * fullness), sum = 0;
    for (int others = 0; others < WAYS; term *= WAYS * fullness / ++others) sum += term;
    return sum;
}

/* A command streams through all its `regions` together. Gives the share of each that hits, and the new
   length of `held`, which has the oldest first. */
int use(int capacity, Held *held, int length, int most, const Region *regions, int count, double *hits) {
    double total = 0, renewed = 0;
    for (int k = 0; k < count; k++) total += regions[k].nbytes;
    for (Held *old = held + length; old-- > held;) {
        const double unused = old->unused;
        for (int k = 0; k < count; k++) {
            const Region *new = regions + k;
            if (new->buffer != old->buffer || new->low >= old->high || new->high <= old->low) continue;
            const double density = new->nbytes / (new->high - new->low);
            /* Tiles that lie side by side in the same rows reach over one another, and share nothing. */
            if (fmax(density, old->density) < 0.75 && fabs(new->low - old->low) >= 64) continue;
            const double overlap = fmin(new->high, old->high) - fmax(new->low, old->low);
            const double shared = overlap * fmin(density, old->density);
            hits[k] = fmin(1, hits[k] + shared / new->nbytes * survival((old->since + total / 2) / capacity));
            old->unused = fmax(0, old->unused - shared);
        }
        /* What is used again was already counted against all that is older. */
        old->since += total - renewed, renewed += unused - old->unused;
    }
    int kept = 0;
    for (int i = length + count > most ? length + count - most : 0; i < length; i++)
        if (held[i].unused >= 1 && held[i].since < 2.0 * capacity) held[kept++] = held[i];
    for (const Region *new = regions; new < regions + count; new++) {
        const double density = new->nbytes / (new->high - new->low);
        held[kept++] = (Held){new->buffer, new->low, new->high, density, new->nbytes, total / 2};
    }
    return kept;
}
