/* Two jobs exchange a number. Usage: meet accept|connect, where the file "port" is a named pipe. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    const int accepts = argc > 1 && strcmp(argv[1], "accept") == 0;
    char port[MPI_MAX_PORT_NAME] = "";
    if (accepts) {
        MPI_Open_port(MPI_INFO_NULL, port);
    }
    FILE* pipe = fopen("port", accepts ? "w" : "r");
    if (pipe == NULL ||
        (accepts ? fwrite(port, sizeof(port), 1, pipe) : fread(port, sizeof(port), 1, pipe)) != 1 ||
        fclose(pipe) != 0) {
        perror("port");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    MPI_Comm other = MPI_COMM_NULL;
    if (accepts) {
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
        MPI_Close_port(port);
    } else {
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    }
    int theirs = -1;
    MPI_Sendrecv(&accepts, 1, MPI_INT, 0, 0, &theirs, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return theirs != !accepts;
}
