// Products of tiles in shared memory, on the matrix cores of tiles.h.

constexpr i32 least(i32 a, i32 b) { return a < b ? a : b; }
constexpr i32 most(i32 a, i32 b) { return a < b ? b : a; }

// A block's ROWS x COLUMNS sums. Its waves stand in a grid, and each holds every DOWN-th by every ACROSS-th tile of 16.
template <class Kind, i32 ROWS, i32 COLUMNS> struct Totals {
  typedef typename Kind::Stored T;
  static constexpr i32 WAVES = BLOCK / WAVE, DOWN = least(ROWS / 16, WAVES / 2), ACROSS = WAVES / DOWN;
  static constexpr i32 OWN_ROWS = ROWS / 16 / DOWN, OWN_COLUMNS = (COLUMNS / 16 + ACROSS - 1) / ACROSS;
  // A band is the i-th row of tiles of every wave.
  static constexpr i32 BAND = 16 * DOWN, PITCH = COLUMNS + 4, BAND_BYTES = BAND * PITCH * 4;

  Sums sums[OWN_ROWS][OWN_COLUMNS] = {};

  METHOD static i32 first_row() { return threadIdx.x / WAVE / ACROSS * 16; }
  METHOD static i32 first_column(i32 j) { return (j * ACROSS + threadIdx.x / WAVE % ACROSS) * 16; }
  METHOD static bool has_column(i32 j) { return COLUMNS / 16 % ACROSS == 0 || first_column(j) < COLUMNS; }

  // Both tiles have TERMS elements in a row. Those of `b` are the columns of the product.
  template <i32 TERMS, i32 TILE_PITCH> METHOD void add(const T* a, const T* b) {
#pragma unroll 2
    for (i32 term = 0; term < TERMS; term += 16) {
      Fragment<Kind> left[OWN_ROWS];
#pragma unroll
      for (i32 i = 0; i < OWN_ROWS; i++) left[i] = fragment<Kind>(a + (i * BAND + first_row()) * TILE_PITCH + term, TILE_PITCH);
#pragma unroll
      for (i32 j = 0; j < OWN_COLUMNS; j++) {
        if (!has_column(j)) continue;
        const Fragment<Kind> right = fragment<Kind>(b + first_column(j) * TILE_PITCH + term, TILE_PITCH);
#pragma unroll
        for (i32 i = 0; i < OWN_ROWS; i++) multiply_add<Kind>(sums[i][j], left[i], right);
      }
    }
  }

  METHOD void post(i32 i, float* band) const {
#pragma unroll
    for (i32 j = 0; j < OWN_COLUMNS; j++)
#pragma unroll
      for (i32 k = 0; k < SUMS; k++)
        if (has_column(j)) band[(first_row() + sum_row(k)) * PITCH + first_column(j) + sum_column(k)] = sums[i][j].at[k];
  }

  // Hands the sums to `store(row, column, sums)`, WIDTH neighbours in a row at a time. They pass through the `band`,
  // since each family of cards spreads a tile over its lanes in a way of its own, and none in one that suits a store.
  template <i32 WIDTH, class Store> METHOD void finish(float* band, i32 top, i32 rows, i32 left, i32 columns, Store store) const {
    constexpr i32 PACKS = COLUMNS / WIDTH;
#pragma unroll
    for (i32 i = 0; i < OWN_ROWS; i++) {
      __syncthreads();
      post(i, band);
      __syncthreads();
#pragma unroll 1
      for (u32 at = threadIdx.x; at < BAND * PACKS; at += BLOCK) {
        const i32 row = at / PACKS, column = at % PACKS * WIDTH;
        if (top + i * BAND + row < rows && left + column < columns)
          store(top + i * BAND + row, (u32)(left + column) / WIDTH, *(const Pack<float, WIDTH>*)(band + row * PITCH + column));
      }
    }
  }
};

// One tile of a product whose operands are whatever `load_a` and `load_b` compute. A and B are their Stages.
template <class Kind, i32 ROWS, i32 COLUMNS, i32 TERMS, class A, class B, i32 WIDTH, class LoadA, class LoadB, class Store>
INLINE void product(i32 tile, i32 rows, i32 columns, i32 terms, LoadA load_a, LoadB load_b, Store store) {
  typedef typename Kind::Stored T;
  Totals<Kind, ROWS, COLUMNS> totals;
  alignas(16) __shared__ u8 board[most(A::BYTES + B::BYTES, totals.BAND_BYTES)];
  T *tile_a = (T*)board, *tile_b = (T*)(board + A::BYTES);
  const i32 across = (columns + COLUMNS - 1) / COLUMNS, top = tile / across * ROWS, left = tile % across * COLUMNS;
  A a;
  B b;
  // The first turn only fetches, so that the source of each load stands here once.
#pragma unroll 1
  for (i32 next = 0; next < terms + TERMS; next += TERMS) {
    if (next) {
      __syncthreads();
      a.post(tile_a), b.post(tile_b);
      __syncthreads();
    }
    a.fetch(load_a, top, rows, next, terms), b.fetch(load_b, left, columns, next, terms);
    if (next) totals.template add<TERMS, A::PITCH>(tile_a, tile_b);
  }
  totals.template finish<WIDTH>((float*)board, top, rows, left, columns, store);
}

// A block's QUERIES rows of scores, which are made again, KEYS columns at a time, for each pass over them.
// Q, K and V are the Stages of the operands. DEPTH and BREADTH are the sizes of a key and a value, rounded up to 16.
template <class Kind, i32 QUERIES, i32 KEYS, i32 DEPTH, i32 BREADTH, class Q, class K, class V, i32 WIDTH> struct Attention {
  typedef typename Kind::Stored T;
  typedef Totals<Kind, QUERIES, KEYS> Scores;
  typedef Totals<Kind, QUERIES, BREADTH> Result;
  // A query has a team of threads. Keys and values take turns in one place, and the result passes through all of them.
  static constexpr i32 TEAM = BLOCK / QUERIES;
  static constexpr i32 AT_KEYS = Q::BYTES, AT_SCORES = AT_KEYS + most(K::BYTES, V::BYTES);
  static constexpr i32 AT_WEIGHTS = AT_SCORES + QUERIES * Scores::PITCH * 4;
  static constexpr i32 BYTES = most(AT_WEIGHTS + QUERIES * V::PITCH * sizeof(T), Result::BAND_BYTES);

  u8* board;
  i32 top, queries, keys, depth, breadth;

  // Threads past the last query repeat it, since a whole team takes part in each reduction.
  METHOD i32 query() const { return lesser(top + (i32)threadIdx.x / TEAM, queries - 1); }

  template <class Load> METHOD void take_queries(Load load) {
    Q stage;
    stage.fetch(load, top, queries, 0, depth);
    stage.post((T*)board);
  }

  // Leaves the scores of the keys from `first` on in shared memory, and the place of the keys free.
  template <class Load> METHOD void score(Load load, i32 first) {
    K stage;
    stage.fetch(load, first, keys, 0, depth);
    __syncthreads();
    stage.post((T*)(board + AT_KEYS));
    __syncthreads();
    Scores scores;
    scores.template add<DEPTH, Q::PITCH>((T*)board, (T*)(board + AT_KEYS));
#pragma unroll
    for (i32 i = 0; i < Scores::OWN_ROWS; i++) scores.post(i, (float*)(board + AT_SCORES) + i * Scores::BAND * Scores::PITCH);
    __syncthreads();
  }

  // Calls `visit(place, column, scores)` for the thread's packs of scores. A column past the last key is -1.
  template <class Visit> METHOD void each_pack(i32 first, Visit visit) const {
    const float* scores = (float*)(board + AT_SCORES) + threadIdx.x / TEAM * Scores::PITCH;
#pragma unroll 1
    for (u32 at = threadIdx.x % TEAM * WIDTH; at < KEYS; at += TEAM * WIDTH)
      visit(at, first + at < keys ? (i32)((first + at) / WIDTH) : -1, *(const Pack<float, WIDTH>*)(scores + at));
  }

  // One pass, which hands all scores to `take(column, scores)`.
  template <class LoadKeys, class Take> METHOD void gather(LoadKeys load_keys, Take take) {
#pragma unroll 1
    for (i32 first = 0; first < keys; first += KEYS) {
      score(load_keys, first);
      each_pack(first, [&](i32, i32 column, const Pack<float, WIDTH>& scores) INLINED { if (column >= 0) take(column, scores); });
    }
  }

  // The last pass, in which `weigh(column, scores)` gives the weights of the values.
  template <i32 STORED, class LoadKeys, class LoadValues, class Weigh, class Store>
  METHOD void finish(LoadKeys load_keys, LoadValues load_values, Weigh weigh, Store store) {
    T *values = (T*)(board + AT_KEYS), *weights = (T*)(board + AT_WEIGHTS);
    Result result;
#pragma unroll 1
    for (i32 first = 0; first < keys; first += KEYS) {
      score(load_keys, first);
      V stage;
      stage.fetch(load_values, 0, breadth, first, keys);
      each_pack(first, [&](i32 at, i32 column, const Pack<float, WIDTH>& scores) INLINED {
        Pack<T, WIDTH> own = {};
        if (column >= 0) own = weigh(column, scores);
        *(Pack<T, WIDTH>*)(weights + threadIdx.x / TEAM * V::PITCH + at) = own;
      });
      stage.post(values);
      __syncthreads();
      result.template add<KEYS, V::PITCH>(weights, values);
    }
    result.template finish<STORED>((float*)board, top, queries, 0, breadth, store);
  }
};

// An online softmax: the greatest term so far, and the sum of exp(term - top), which is scaled down as the top rises.
template <i32 WIDTH> INLINE void take_online(float& top, float& sum, const Pack<float, WIDTH>& terms) {
  float next = top;
#pragma unroll
  for (i32 lane = 0; lane < WIDTH; lane++) next = greater(next, terms.at[lane]);
  // While every key is hidden the sum stays 0. If that is so at the end, `end_online` makes it NaN, as it should be.
  const float base = next == __uint_as_float(0xff800000u) ? 0 : next;
  if (!(next == top)) sum *= expf(top - base);
#pragma unroll
  for (i32 lane = 0; lane < WIDTH; lane++) sum += expf(terms.at[lane] - base);
  top = next;
}

INLINE void end_online(float& top, float& sum, i32 team) {
  const float greatest = across<Largest>(top, team, nullptr);
  sum = across<Plus>(sum * expf(top - greatest), team, nullptr);
  top = greatest;
}
