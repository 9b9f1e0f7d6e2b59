/// Trains the same networks data-parallel under `mpirun`. An MPI call that fails ends the job.
#include <mpi.h>

#include <backplane/device.hpp>

#include "program.hpp"

namespace bp = backplane;

int main(int argc, char** argv) {
  // Backplane has threads of its own, but only this one calls MPI.
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  fashion::Team team;
  MPI_Comm_rank(MPI_COMM_WORLD, &team.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &team.size);

  team.agree = [](std::uint64_t number) {
    MPI_Bcast(&number, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return number;
  };
  // Through pinned memory, which works for every device and every MPI.
  team.sum = [](const bp::Stream& stream, const bp::Buffer& values) {
    const bp::HostBuffer staged = stream.device().allocate_host(values.size());
    stream.download(staged, values);
    stream.synchronize();
    MPI_Allreduce(MPI_IN_PLACE, staged.data(), static_cast<int>(staged.size() / sizeof(float)),
                  MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    stream.upload(values, staged);
  };

  // The other ranks would wait for ever for one that has failed.
  if (const int status = fashion::run(argc, argv, "backplane-fashion-mpi", team); status != 0)
    MPI_Abort(MPI_COMM_WORLD, status);
  MPI_Finalize();
}
