"""The Triton kernel. Each program is one core of the grid, and works through its own block of the output."""

import triton
import triton.language as tl


# One compiled kernel serves every grid.
@triton.jit(do_not_specialize=["blocks_down"])
def matmul(
    activations,
    weights,
    output,
    sm_ids,
    checksums,
    first_checksums,
    culprits,
    blocks_down,
    n,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BITS: tl.constexpr,
    GELU: tl.constexpr,
    DESCRIPTORS: tl.constexpr,
):
    """The matrices are tensor descriptors or pointers. Tiles divide the block, so nothing is masked.

    The next four arguments have an entry for each core. A core leaves its SM and a checksum of its sums in
    the first two. Where that differs from the third, it also leaves its SM in `culprits`, to be read later.
    """
    core = tl.program_id(0)
    # Consecutive programs land on neighbouring SMs. Going down, they share the weights, the wider operand.
    top = core % blocks_down * BLOCK_ROWS
    left = core // blocks_down * BLOCK_COLUMNS
    first_checksum = tl.load(first_checksums + core)
    TILES_DOWN: tl.constexpr = BLOCK_ROWS // ROWS
    STEPS: tl.constexpr = K // DEPTH
    SUM_TYPE: tl.constexpr = tl.float64 if BITS == 64 else tl.float32
    SUM_BITS: tl.constexpr = tl.int64 if BITS == 64 else tl.int32
    row_checksums = tl.zeros((ROWS,), SUM_BITS)

    # Flattened, a tile's first loads overlap the store of the tile before it.
    for tile in tl.range(TILES_DOWN * (BLOCK_COLUMNS // COLUMNS), flatten=DESCRIPTORS):
        # Tiles, and the steps along K, go back and forth, so each tile starts on data that is still in L2.
        # At the power cap, what memory does not draw goes to the clock.
        across = tile // TILES_DOWN
        row = top + _back_and_forth(tile % TILES_DOWN, TILES_DOWN, across) * ROWS
        column = left + across * COLUMNS
        total = tl.zeros((ROWS, COLUMNS), SUM_TYPE)
        for step in range(STEPS):
            k = _back_and_forth(step, STEPS, tile) * DEPTH
            if DESCRIPTORS:
                a = activations.load([row, k])
                w = weights.load([k, column])
            else:
                a = tl.load(_pointers(activations, K, row, k, ROWS, DEPTH))
                w = tl.load(_pointers(weights, n, k, column, DEPTH, COLUMNS))
            # Triton's default for fp32 is tf32, which has 10 bits and runs on other silicon.
            total = tl.dot(a, w, total, input_precision="ieee", out_dtype=SUM_TYPE)
        if GELU:
            total = _gelu(total, ROUGH=DESCRIPTORS and BITS == 16)
        row_checksums += tl.sum(total.to(SUM_BITS, bitcast=True), 1)
        if DESCRIPTORS:
            # In halves, the store leaves shared memory for one more stage of loads.
            first, second = tl.split(tl.permute(tl.reshape(total, (ROWS, 2, COLUMNS // 2)), (0, 2, 1)))
            output.store([row, column], first.to(output.dtype))
            output.store([row, column + COLUMNS // 2], second.to(output.dtype))
        else:
            tl.store(_pointers(output, n, row, column, ROWS, COLUMNS), total.to(output.dtype.element_ty))

    sm_id = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1)
    # Scrambled, or a bad weight's small errors, up in some rows and down in others, could add up to nothing.
    scrambled = row_checksums * 0x2C1B3C6D
    checksum = tl.sum(scrambled ^ (scrambled >> 15)).to(tl.int64)
    tl.store(sm_ids + core, sm_id)
    tl.store(checksums + core, checksum)
    tl.store(culprits + core, sm_id, mask=checksum != first_checksum)


@triton.jit
def _back_and_forth(index, COUNT: tl.constexpr, lap):
    return tl.where(lap % 2 == 0, index, COUNT - 1 - index)


@triton.jit
def _pointers(matrix, width, row, column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    corner = matrix + row.to(tl.int64) * width + column
    return corner + (tl.arange(0, ROWS)[:, None] * width + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def _gelu(x, ROUGH: tl.constexpr):
    """The tanh form. 1 + tanh(u) is 2 / (1 + exp(-2u))."""
    u = x * (0.7978845608028654 + 0.7978845608028654 * 0.044715 * x * x)
    if ROUGH:
        # One instruction, and good to 11 bits. The oldest GPUs lack it.
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [u], tl.float32, True, 1)
        result = 0.5 * x * tanh + 0.5 * x
    else:
        result = x / (1 + tl.exp(-2 * u))
    return result
