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
    m,
    n,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    STRIPS: tl.constexpr,
    BITS: tl.constexpr,
    GELU: tl.constexpr,
    DESCRIPTORS: tl.constexpr,
    TURNED_ACTIVATIONS: tl.constexpr,
    TURNED_WEIGHTS: tl.constexpr,
):
    """Compute one core's block. The matrices are descriptors or pointers. Tiles divide the block, so none is masked.

    `sm_ids`, `checksums`, `first_checksums` and `culprits` have an entry for each core. A core writes its SM and a
    checksum of its sums into the first two. If the checksum differs from its first, it also writes its SM into
    `culprits`.
    """
    core = tl.program_id(0)
    # Consecutive programs land on neighbouring SMs. Going down, they share the weights, the wider operand.
    top = core % blocks_down * BLOCK_ROWS
    left = core // blocks_down * BLOCK_COLUMNS
    first_checksum = tl.load(first_checksums + core)
    TILES_DOWN: tl.constexpr = BLOCK_ROWS // ROWS
    STEPS: tl.constexpr = K // DEPTH
    WIDTH: tl.constexpr = COLUMNS // STRIPS
    SUM_TYPE: tl.constexpr = tl.float64 if BITS == 64 else tl.float32
    SUM_BITS: tl.constexpr = tl.int64 if BITS == 64 else tl.int32
    WIDE: tl.constexpr = BITS >= 32  # the inner loop has no register to spare
    OVERLAPPED: tl.constexpr = DESCRIPTORS and not WIDE
    INTERLEAVED: tl.constexpr = DESCRIPTORS and BITS == 64
    row_checksums = tl.zeros((ROWS,), SUM_BITS)
    checksum = tl.zeros((), tl.int64)

    # Flattened, a tile's first loads overlap the store of the tile before it.
    for tile in tl.range(TILES_DOWN * (BLOCK_COLUMNS // COLUMNS), flatten=OVERLAPPED):
        # Tiles, and the steps along K, go back and forth, so each tile starts on data that is still in L2.
        # At the power cap, what memory does not draw goes to the clock.
        across = tile // TILES_DOWN
        row = top + _back_and_forth(tile % TILES_DOWN, TILES_DOWN, across) * ROWS
        column = left + across * COLUMNS
        totals = (tl.zeros((ROWS, WIDTH), SUM_TYPE),) * STRIPS
        for step in range(STEPS):
            k = (step if WIDE else _back_and_forth(step, STEPS, tile)) * DEPTH
            a = _load(activations, m, K, row, k, ROWS, DEPTH, DESCRIPTORS, TURNED_ACTIVATIONS)
            sums = ()  # type: tuple[tl.tensor, ...]
            for strip in tl.static_range(STRIPS):
                w = _load(weights, K, n, k, column + strip * WIDTH, DEPTH, WIDTH, DESCRIPTORS, TURNED_WEIGHTS)
                if INTERLEAVED:  # as the copy engine lays fp64 out, neighbouring columns share banks
                    w = _interleave(w, 4, 2)
                # Triton's default for fp32 is tf32, which has 10 bits and runs on other silicon.
                sums += (tl.dot(a, w, totals[strip], input_precision="ieee", out_dtype=SUM_TYPE),)
            totals = sums
        for strip in tl.static_range(STRIPS):
            total = _interleave(totals[strip], 2, 4) if INTERLEAVED else totals[strip]
            if GELU:
                total = _gelu(total, ROUGH=OVERLAPPED)
            if WIDE:
                # Nothing is rounded, so the sums can be read back. Summed in place, they cost the loop its registers.
                places = _pointers(output, n, row, column + strip * WIDTH, ROWS, WIDTH)
                tl.store(places, total)
                tl.debug_barrier()
                checksum += _folded(tl.sum(tl.load(places, volatile=True).to(SUM_BITS, bitcast=True), 1))
            else:
                row_checksums += tl.sum(total.to(SUM_BITS, bitcast=True), 1)
                _store_rounded(output, n, row, column + strip * WIDTH, total, DESCRIPTORS)

    sm_id = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1)
    checksum += _folded(row_checksums)
    tl.store(sm_ids + core, sm_id)
    tl.store(checksums + core, checksum)
    tl.store(culprits + core, sm_id, mask=checksum != first_checksum)


@triton.jit
def _folded(by_row):
    # Scrambled, or a bad weight's small errors, up in some rows and down in others, could add up to nothing.
    scrambled = by_row * 0x2C1B3C6D
    return tl.sum(scrambled ^ (scrambled >> 15)).to(tl.int64)


@triton.jit
def _interleave(tile, GROUPS: tl.constexpr, EACH: tl.constexpr):
    """Reorder each run of columns. A second call with GROUPS and EACH swapped undoes that."""
    ROWS: tl.constexpr = tile.shape[0]
    COLUMNS: tl.constexpr = tile.shape[1]
    return tile.reshape(ROWS, COLUMNS // (GROUPS * EACH), GROUPS, EACH).permute(0, 1, 3, 2).reshape(ROWS, COLUMNS)


@triton.jit
def _back_and_forth(index, COUNT: tl.constexpr, lap):
    return tl.where(lap % 2 == 0, index, COUNT - 1 - index)


@triton.jit
def _load(
    matrix,
    height,
    width,
    row,
    column,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DESCRIPTOR: tl.constexpr,
    TURNED: tl.constexpr,
):
    """Load one tile of a matrix. A turned matrix lies in memory column by column."""
    if DESCRIPTOR:
        tile = matrix.load([column, row]).T if TURNED else matrix.load([row, column])
    elif TURNED:
        corner = matrix + column.to(tl.int64) * height + row
        tile = tl.load(corner + (tl.arange(0, ROWS)[:, None] + tl.arange(0, COLUMNS)[None, :] * height))
    else:
        tile = tl.load(_pointers(matrix, width, row, column, ROWS, COLUMNS))
    return tile


@triton.jit
def _store_rounded(output, width, row, column, total, DESCRIPTOR: tl.constexpr):
    ROWS: tl.constexpr = total.shape[0]
    COLUMNS: tl.constexpr = total.shape[1]
    if DESCRIPTOR:
        # In halves, the store leaves shared memory for one more stage of loads.
        first, second = tl.split(tl.permute(tl.reshape(total, (ROWS, 2, COLUMNS // 2)), (0, 2, 1)))
        output.store([row, column], first.to(output.dtype))
        output.store([row, column + COLUMNS // 2], second.to(output.dtype))
    else:
        tl.store(_pointers(output, width, row, column, ROWS, COLUMNS), total.to(output.dtype.element_ty))


@triton.jit
def _pointers(matrix, width, row, column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    corner = matrix + row.to(tl.int64) * width + column
    return corner + (tl.arange(0, ROWS)[:, None] * width + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def _gelu(x, ROUGH: tl.constexpr):
    """Return GELU in its tanh form, using that 1 + tanh(u) is 2 / (1 + exp(-2u))."""
    u = x * (0.7978845608028654 + 0.7978845608028654 * 0.044715 * x * x)
    if ROUGH:
        # One instruction, and good to 11 bits. The oldest GPUs lack it.
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [u], tl.float32, True, 1)
        result = 0.5 * x * tanh + 0.5 * x
    else:
        result = x / (1 + tl.exp(-2 * u))
    return result
