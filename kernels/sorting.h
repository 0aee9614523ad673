// One pass of a stable merge sort. The first has runs of one element, and no indices yet.

// NaN is the greatest.
template <bool DESCENDING, class T> INLINE bool precedes(T a, T b) {
  return DESCENDING ? b < a || (a != a && b == b) : a < b || (b != b && a == a);
}

// Each row of `length` consists of sorted runs of `run`, and WAYS of them become one. A thread takes one element, and
// finds its place by counting what comes before it in each of the others.
template <bool DESCENDING, i32 WAYS, class T>
INLINE void merge(i32 element, i32 length, i32 run, const T* keys, const i64* indices, T* new_keys, i64* new_indices) {
  const i32 row = element / length * length, at = element - row, own = at / run * run;
  const i32 first = at / run / WAYS * WAYS * run;
  const T key = keys[element];
  i32 place = first + at - own;
  for (i32 way = 0, start = first; way < WAYS && start < length; way++, start += run) {
    i32 low = 0, high = start == own ? 0 : lesser(run, length - start);
    while (low < high) {
      const i32 middle = (low + high) / 2;
      const T other = keys[row + start + middle];
      const bool is_before = start < own ? !precedes<DESCENDING>(key, other) : precedes<DESCENDING>(other, key);
      if (is_before) low = middle + 1;
      else high = middle;
    }
    place += low;
  }
  new_keys[row + place] = key, new_indices[row + place] = indices ? indices[element] : at;
}
