/* The five-point Laplacian of a square grid, plus `shift` on the diagonal, in compressed sparse rows.
   A neighbour beyond the edge is the point itself, so every row has five entries. */
__kernel void laplacian(__global int *row_start, __global int *cols, __global float *values, int side, float shift)
{
    const int row = get_global_id(0), y = row / side, x = row % side;
    if (row > side * side) return;
    row_start[row] = 5 * row;
    if (row == side * side) return;
    const int neighbours[5] = {
        y > 0 ? row - side : row, x > 0 ? row - 1 : row, row, x < side - 1 ? row + 1 : row, y < side - 1 ? row + side : row,
    };
    for (int k = 0; k < 5; k++) {
        cols[5 * row + k] = neighbours[k];
        values[5 * row + k] = k == 2 ? 4 + shift : -1;
    }
}

__kernel void spmv(__global const int *row_start, __global const int *cols, __global const float *values,
                   __global const float *x, __global float *y, int rows)
{
    const int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int k = row_start[row]; k < row_start[row + 1]; k++)
        sum += values[k] * x[cols[k]];
    y[row] = sum;
}
