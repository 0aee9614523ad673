#define METHOD __device__ inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))

// A tile of a tensor on its way into shared memory, where it lies as ROWS rows of TERMS contiguous elements.
//
// A thread takes WIDTH elements at a time that are neighbours in the tensor's memory: of one row, or if the tile is
// TURNED, of one term. `load(row, term)` gives them, and counts in such packs along that axis. Past the ends lie zeros.
template <class T, i32 ROWS, i32 TERMS, i32 WIDTH, bool TURNED> struct Stage {
  // The spare 16 bytes spread the rows over the banks.
  static constexpr i32 PITCH = TERMS + 16 / sizeof(T), BYTES = ROWS * PITCH * sizeof(T);
  static constexpr i32 PACKS = ROWS * TERMS / WIDTH, ITEMS = (PACKS + BLOCK - 1) / BLOCK;
  static constexpr i32 LINES = TURNED ? TERMS : ROWS, IN_A_LINE = PACKS / LINES;
  // So many neighbouring threads stay in one line. Two wide loads fill a sector, and more would meet in one bank.
  static constexpr i32 RUN = TURNED && WIDTH * sizeof(T) == 16 && IN_A_LINE % 2 == 0 ? 2 : IN_A_LINE;

  Pack<T, WIDTH> held[ITEMS];

  struct Place { bool exists; i32 row, term; };

  METHOD static Place place(i32 item) {
    const u32 at = item * BLOCK + threadIdx.x;
    const i32 line = at / RUN % LINES, along = (at % RUN + at / (RUN * LINES) * RUN) * WIDTH;
    return {PACKS % BLOCK == 0 || at < PACKS, TURNED ? along : line, TURNED ? line : along};
  }

  // Into registers, so that the loads are under way while the last tile is still in use.
  template <class Load> METHOD void fetch(Load load, i32 first_row, i32 rows, i32 first_term, i32 terms) {
#pragma unroll
    for (i32 item = 0; item < ITEMS; item++) {
      const Place own = place(item);
      const u32 row = first_row + own.row, term = first_term + own.term;
      held[item] = {};
      if (own.exists && row < rows && term < terms)
        held[item] = TURNED ? load(row / WIDTH, term) : load(row, term / WIDTH);
    }
  }

  METHOD void post(T* tile) const {
#pragma unroll
    for (i32 item = 0; item < ITEMS; item++) {
      const Place own = place(item);
      T* first = tile + own.row * PITCH + own.term;
      if (own.exists && !TURNED) *(Pack<T, WIDTH>*)first = held[item];
#pragma unroll
      for (i32 lane = 0; lane < WIDTH; lane++)
        if (own.exists && TURNED) first[lane * PITCH] = held[item].at[lane];
    }
  }
};

// Copies a matrix whose rows are neighbours where it is read, and whose columns are where it is written, by tiles.
template <class T, i32 READ, i32 WRITTEN, class Load, class Store>
INLINE void transposing(i32 block, i32 rows, i32 columns, Load load, Store store) {
  constexpr i32 SIDE = 64, PACKS = SIDE / WRITTEN;
  Stage<T, SIDE, SIDE, READ, true> stage;
  alignas(16) __shared__ T tile[SIDE * stage.PITCH];
  const i32 across = (columns + SIDE - 1) / SIDE, first_row = block / across * SIDE, first_column = block % across * SIDE;
  stage.fetch(load, first_row, rows, first_column, columns);
  stage.post(tile);
  __syncthreads();
  for (u32 at = threadIdx.x; at < SIDE * PACKS; at += BLOCK) {
    const i32 row = at / PACKS, column = at % PACKS * WRITTEN;
    if (first_row + row < rows && first_column + column < columns)
      store(first_row + row, (first_column + column) / WRITTEN, *(const Pack<T, WRITTEN>*)(tile + row * stage.PITCH + column));
  }
}
