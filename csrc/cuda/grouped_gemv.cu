// A stack's matrices times the few rows that chose each, as for the experts of a batch in decode.
//
// A task is TILES rows of tiles for one group of group_choices.cu. Blocks take tasks in turn, so a matrix that has
// several groups is still in L2 for the others. As in gemv.cuh, a block's warps take turns along K. Each fetches its
// next tiles while it multiplies these, from one task into the next, so that the memory never waits for a new block.
//
// Compiled with LAYOUT, ROWS (8), TILES, an even number of WARPS, RESIDENT, OUT_VECTOR, NORM, INPUTS (a multiple of 8),
// REPEATS (the choices that share a row) and EARLY: whether the groups are those of an earlier launch of this kernel,
// and so can be read before `await_inputs`.
#include "epilogue.cuh"
#include "tile_product.cuh"

using L = LAYOUT;
constexpr int THREADS = WARPS * LANES;
constexpr int GROUP_TASKS = ceil_div(L::N_TILES, TILES);
constexpr int TURNS = ceil_div(L::K_TILES, WARPS);
static_assert(WARPS % 2 == 0 && ROWS == 8);

struct Task {
  Matrix matrix;
  Vector<short, ROWS> members;
  int first_tile;
};

struct Shared {
  struct {
    L::Tile tiles[TILES];
    Window window;
    float sums[ROWS][TILES * TILE_OUTPUTS + 4];  // padded to spread the rows over the banks
  } warps[WARPS];
  Task tasks[LANES];
  int task_count;
};
static_assert(sizeof(Shared) + L::Codes::CODEBOOK_BYTES <= SHARED_BYTES);

// The grid leaves a block no more tasks than a warp has lanes.
inline void find_tasks(Shared& shared, const Matrix* stack, const int* group_choices, const int* members, int groups) {
  const int number = lane() * gridDim.x + blockIdx.x, group = min(number / GROUP_TASKS, groups - 1);
  Task task;
  UNROLLED for (int i = 0; i < ROWS; i += 4) {
    const int4 four = __ldcg(reinterpret_cast<const int4*>(members + group * ROWS + i));
    short* const own = task.members.at + i;
    own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
  }
  task.matrix = chosen_matrix(stack, number < groups * GROUP_TASKS ? __ldcg(group_choices + group) : -1);
  task.first_tile = number % GROUP_TASKS * TILES;
  const u32 present = __ballot_sync(ALL_LANES, task.matrix.tiles != nullptr);
  if (task.matrix.tiles) shared.tasks[__popc(present & ((1u << lane()) - 1))] = task;
  if (lane() == 0) shared.task_count = __popc(present);
}

// What a warp multiplies in one turn of a task.
class Turn {
 public:
  Turn(const Shared& shared, int number)
      : task(shared.tasks[min(number / TURNS, shared.task_count - 1)]),
        k_tile(number % TURNS * WARPS + warp()),
        exists(number < shared.task_count * TURNS && k_tile < L::K_TILES),
        source(L::lane_start(task.matrix, task.first_tile) + L::offset(k_tile)) {}

  bool has_tile(int tile) const { return exists && (L::N_TILES % TILES == 0 || task.first_tile + tile < L::N_TILES); }

  void fetch_tile(L::Tile& target, int tile) const {
    L::fetch<true>(target, source + tile * L::STRIDE, has_tile(tile));
    commit_copies();
  }

  // Rows without a member keep whatever they held, which a matrix product keeps apart from the others.
  void fetch_input(Window& window, const bf16* x, int x_stride) const {
    const int lane_column = lane() % 16 * 8, column = k_tile * TILE_COLUMNS + lane_column;
    ROLLED for (int row = lane() / 16; exists && row < ROWS && task.members.at[row] >= 0; row += 2) {
      const bf16* from = x + size_t(task.members.at[row] / REPEATS) * x_stride + min(column, INPUTS - 8);
      copy_or_zero(&window.rows[row][lane_column], from, column < INPUTS);
    }
  }

 private:
  const Task& task;
  const int k_tile;
  const bool exists;
  const char* const source;
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
grouped_gemv(const bf16* x, int x_stride, const float* inverse_rms, OUT_TYPE* out, int out_stride, const Matrix* stack,
             int stack_size, const int* group_choices, const int* members, int groups) {
  auto& shared = shared_memory<Shared>();
  auto& own = shared.warps[warp()];
  if (!EARLY) {
    if (blockIdx.x == 0 && 4 * threadIdx.x < stack_size) prefetch_line(stack + 4 * threadIdx.x);
    await_inputs<true>();
  }
  if (warp() == 0) find_tasks(shared, stack, group_choices, members, groups);
  __syncthreads();
  const int tasks = __shfl_sync(ALL_LANES, shared.task_count, 0);  // so that the compiler knows it to be uniform
  if (tasks == 0) return await_inputs();
  const Turn first(shared, 0);
  L::fetch_codebook(shared.tasks[0].matrix);
  UNROLLED for (int tile = 0; tile < TILES; tile++) first.fetch_tile(own.tiles[tile], tile);
  if (EARLY) await_inputs();
  first.fetch_input(own.window, x, x_stride);
  commit_copies();
  await_copies<0>();
  if (L::Codes::CODEBOOK_BYTES > 0) __syncthreads();

  ROLLED for (int number = 0; number < tasks; number++) {
    Sums totals[TILES] = {};
    ROLLED for (int turn = number * TURNS; turn < (number + 1) * TURNS; turn++) {
      const Turn now(shared, turn), next(shared, turn + 1);
      await_copies<TILES - 1>();  // the input came with the first tile
      __syncwarp();
      Operands operands;
      own.window.read(operands);
      __syncwarp();
      next.fetch_input(own.window, x, x_stride);
      const TileProduct<L> product(operands);
      UNROLLED for (int tile = 0; tile < TILES; tile++) {
        await_copies<TILES - 1>();
        __syncwarp();
        Fragment<L> fragment;
        fragment.read(own.tiles[tile], warp(), lane());  // of the same parity as its k_tile
        __syncwarp();
        next.fetch_tile(own.tiles[tile], tile);
        if (now.has_tile(tile)) product.add_tile(totals[tile], fragment);
      }
    }

    __syncthreads();
    UNROLLED for (int i = 0; i < 4 * TILES; i++) {
      own.sums[lane() % 4 * 2 + i % 2][i / 2 * 8 + lane() / 4] = totals[i / 4][0][i % 4];
    }
    __syncthreads();
    const Task& task = shared.tasks[number];
    constexpr int VECTORS = TILES * TILE_RESULTS / OUT_VECTOR;
    for (int i = threadIdx.x; i < ROWS * VECTORS && task.members.at[i / VECTORS] >= 0; i += THREADS) {
      const int row = i / VECTORS, member = task.members.at[row];
      const auto sums_at = [&](int output) {
        Vector<float, OUT_VECTOR> sums = {};
        UNROLLED for (int other = 0; other < WARPS; other++) {
          const auto part = load<OUT_VECTOR>(&shared.warps[other].sums[row][output]);
          UNROLLED for (int j = 0; j < OUT_VECTOR; j++) sums.at[j] += part.at[j];
        }
        return sums;
      };
      write_results<L, OUT_VECTOR>(out + size_t(member) * out_stride, task.first_tile, i % VECTORS * OUT_VECTOR,
                                   NORM ? inverse_rms[member / REPEATS] : 1, task.matrix.row_factors, sums_at);
    }
  }
}
