/* One step of heat flow. Each group first copies its tile, with a border of one, into local memory.
   Beyond the edge of the grid, the edge repeats. */
__kernel void heat(__global const float *u, __global float *next, int n, float rate)
{
    __local float tile[TILE + 2][TILE + 2];
    const int x = get_local_id(0), y = get_local_id(1);
    const int left = get_group_id(0) * TILE - 1, top = get_group_id(1) * TILE - 1;

    for (int k = y * TILE + x; k < (TILE + 2) * (TILE + 2); k += TILE * TILE) {
        const int row = k / (TILE + 2), column = k % (TILE + 2);
        tile[row][column] = u[clamp(top + row, 0, n - 1) * n + clamp(left + column, 0, n - 1)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (left + 1 + x < n && top + 1 + y < n) {
        const float here = tile[y + 1][x + 1];
        const float around = tile[y][x + 1] + tile[y + 2][x + 1] + tile[y + 1][x] + tile[y + 1][x + 2];
        next[(top + 1 + y) * n + left + 1 + x] = here + rate * (around - 4 * here);
    }
}
